name: Bug report / 问题反馈
description: Something fails, or gives another result than on CUDA. You may write in English or Chinese.
labels: [bug]
body:
  - type: markdown
    attributes:
      value: First look up the error message in `docs/troubleshooting.md`. 请先在该页查找报错信息。
  - type: textarea
    id: command
    attributes:
      label: What you ran / 运行了什么
      description: The command, and the smallest program or the public project that shows the problem.
      render: shell
    validations:
      required: true
  - type: textarea
    id: output
    attributes:
      label: What it printed / 完整输出
      description: The whole error, with its traceback and its `Remedy:` line.
      render: text
    validations:
      required: true
  - type: textarea
    id: expected
    attributes:
      label: What CUDA gives / CUDA 上的结果
      description: If the result is wrong, what does the same program give on an NVIDIA GPU or on the CPU?
  - type: textarea
    id: selftest
    attributes:
      label: The self-test's report / 自检报告
      description: >-
        Run `musabridge selftest --json > report.json`, and drop the file here. It takes a few minutes and makes
        a kernel fault on purpose, so use a card that nobody else is using. The report holds versions, paths and
        MUSA's variables. If the self-test does not start, paste the output of `musabridge doctor`.
    validations:
      required: true
