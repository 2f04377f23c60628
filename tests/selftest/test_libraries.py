from support import selftest


def test_each_library_computes_what_cudas_does():
    assert len(selftest("libraries")) == 7
