import torch

x = torch.arange(4.0, device="cuda", requires_grad=True)
(x @ x).backward()
print(torch.cuda.is_available(), x.grad)
