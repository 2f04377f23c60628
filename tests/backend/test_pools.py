import ctypes
import subprocess
import threading

import pytest
import torch

pytestmark = pytest.mark.usefixtures("musa")


def is_in(pool, tensor):
    return any(0 <= tensor.data_ptr() - each["address"] < each["total_size"] for each in pool.snapshot())


def test_a_pool_takes_this_threads_allocations():
    pool, elsewhere = torch.cuda.MemPool(), []
    with torch.cuda.use_mem_pool(pool):
        inside = torch.ones(4, device="cuda")
        assert pool.use_count() == 2
        thread = threading.Thread(target=lambda: elsewhere.append(torch.ones(4, device="cuda")))
        thread.start(), thread.join()
    assert is_in(pool, inside) and pool.use_count() == 1
    assert not is_in(pool, elsewhere[0]) and not is_in(pool, torch.ones(4, device="cuda"))


def test_the_private_functions_suspend_a_graphs_pool_as_sglang_does():
    from torch.cuda.memory import (
        _cuda_beginAllocateCurrentThreadToPool,
        _cuda_endAllocateToPool,
        _cuda_releasePool,
    )

    pool, graph, graph_pool = torch.cuda.MemPool(), torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    x = torch.ones(4, device="cuda")
    with torch.cuda.graph(graph, pool=graph_pool):
        torch._C._cuda_endAllocateToPool(0, graph_pool)
        _cuda_beginAllocateCurrentThreadToPool(0, pool.id)
        special = x + 1
        _cuda_endAllocateToPool(0, pool.id)
        _cuda_releasePool(0, pool.id)
        torch._C._cuda_beginAllocateCurrentThreadToPool(0, graph_pool)
        ordinary = special * 2
    graph.replay()
    assert is_in(pool, special) and not is_in(pool, ordinary) and ordinary.tolist() == [4] * 4
    with pytest.raises(RuntimeError, match="not going to this pool"):
        _cuda_endAllocateToPool(0, graph_pool)


def test_a_pool_takes_its_memory_from_a_pluggable_allocator(tmp_path):
    source = """
        #include <cstddef>
        extern "C" {
        int live;
        int (*device_malloc)(void**, size_t), (*device_free)(void*);
        void* take(size_t size, int, void*) { void* at; device_malloc(&at, size); ++live; return at; }
        void give(void* pointer, size_t, int, void*) { device_free(pointer); --live; }
        }
    """
    path = str(tmp_path / "allocator.so")
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=source, text=True, check=True)
    library, runtime = ctypes.CDLL(path), ctypes.CDLL("libcudart.so")
    for name, function in (("device_malloc", runtime.cudaMalloc), ("device_free", runtime.cudaFree)):
        ctypes.c_void_p.in_dll(library, name).value = ctypes.cast(function, ctypes.c_void_p).value
    allocator = torch.cuda.CUDAPluggableAllocator(path, "take", "give")
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        x = torch.ones(4, device="cuda")
    assert x.sum().item() == 4 and ctypes.c_int.in_dll(library, "live").value == 1
    with pytest.raises(RuntimeError, match="once it has allocated"):
        torch.cuda.change_current_allocator(allocator)
    del x, pool
    assert ctypes.c_int.in_dll(library, "live").value == 0
