"""What five installed projects compute from seeded inputs, on the GPU or by their own way for the CPU.

results.py PROJECT FILE      checks that the two agree, and saves the GPU's results
"""

import itertools
import sys

import torch


def with_gradients(output, *inputs):
    return [output, *torch.autograd.grad(output.square().sum(), inputs)]


def edge_set(edges):
    """Devices list them in different orders."""
    return (edges[0] * 1000 + edges[1]).sort().values


def torch_cluster(device):
    import torch_cluster as cluster

    for dtype in (torch.float32, torch.float64):
        x, y = (torch.rand(count, 3, dtype=dtype).to(device) for count in (600, 40))
        batch = (torch.arange(600) // 200).to(device)
        yield f"fps {dtype}", cluster.fps(x, batch, ratio=0.1, random_start=False)
        yield f"knn {dtype}", edge_set(cluster.knn_graph(x, 5, batch))
        yield f"radius {dtype}", edge_set(cluster.radius(x, y, 0.2, max_num_neighbors=64))
        yield f"nearest {dtype}", cluster.nearest(x, y)
        yield f"grid {dtype}", cluster.grid_cluster(x, x.new_full((3,), 0.25))
    # These draw random numbers, so only what every draw satisfies is compared.
    row = torch.arange(50).repeat_interleave(2).to(device)
    column = (row + torch.tensor([1, 49]).repeat(50).to(device)) % 50
    for p in (1, 4):
        steps = cluster.random_walk(row, column, row, 20, p=p).diff() % 50
        yield f"walk {p}", steps.unique()
    pairs = cluster.graclus_cluster(row, column)
    yield "graclus", ((torch.arange(50).to(device) - pairs) % 48 <= 1).all() & (pairs.bincount().max() == 2)


def torch_spline_conv(device):
    from torch_spline_conv import spline_conv

    for dtype, degree in itertools.product((torch.float32, torch.float64), (1, 2, 3)):
        shapes = (30, 4), (100, 2), (25, 4, 3)
        x, pseudo, weight = (torch.rand(shape, dtype=dtype).to(device).requires_grad_() for shape in shapes)
        edges, sizes = torch.randint(0, 30, (2, 100)).to(device), torch.tensor([5, 5]).to(device)
        is_open = torch.tensor([1, 0], dtype=torch.uint8).to(device)
        output = spline_conv(x, edges, pseudo, weight, sizes, is_open, degree)
        yield f"degree {degree} {dtype}", with_gradients(output, x, pseudo, weight)


def torchsort(device):
    import torchsort

    for function, penalty in itertools.product((torchsort.soft_sort, torchsort.soft_rank), ("l2", "kl")):
        x = (torch.rand(70, 33, dtype=torch.float64) + 0.1).to(device).requires_grad_()
        yield f"{function.__name__} {penalty}", with_gradients(function(x, penalty, 0.1), x)


def nerfacc(device):
    """Its kernels take packed rays. Rays of one length go through plain PyTorch instead."""
    import nerfacc
    from nerfacc import grid, pdf

    on_gpu = device != "cpu"
    packing = torch.stack([torch.arange(40) * 70, torch.full((40,), 70)], 1).to(device)
    for scan in (
        nerfacc.inclusive_sum,
        nerfacc.exclusive_sum,
        nerfacc.inclusive_prod,
        nerfacc.exclusive_prod,
    ):
        x = (torch.rand(40, 70) / 10 + 0.94).to(device).requires_grad_()
        yield (
            scan.__name__,
            with_gradients((scan(x.flatten(), packing).view_as(x) if on_gpu else scan(x)) / 70, x),
        )

    origins, directions = torch.randn(2, 100, 3).to(device)
    boxes = torch.tensor([[-1.0, -1, -1, 1, 1, 1], [0, 0, 0, 2, 2, 2]]).to(device)
    intersect = grid.ray_aabb_intersect if on_gpu else grid._ray_aabb_intersect
    yield "boxes", intersect(origins, directions, boxes)

    edges, weights = torch.rand(9, 21).sort().values.to(device), (torch.rand(9, 20) + 0.1).to(device)
    shares = torch.nn.functional.pad(weights.cumsum(1) / weights.sum(1, keepdim=True), (1, 0))
    if on_gpu:
        samples = pdf.importance_sampling(nerfacc.RayIntervals(edges), shares, 8)[1].vals
        jittered = pdf.importance_sampling(nerfacc.RayIntervals(edges), shares, 8, stratified=True)[1].vals
        assert (jittered.diff() > 0).all() and (jittered != samples).any()
    else:
        samples = pdf._sample_from_weighted(edges, weights, 8, False, edges.min(), edges.max())[1]
    yield "samples", samples


def lightgbm(device):
    import lightgbm

    x = torch.randn(3000, 6, dtype=torch.float64)
    y = x[:, 0] * x[:, 1] + x[:, 2].sin()
    settings = {"device": device, "num_leaves": 8, "max_bin": 63, "gpu_use_dp": True, "verbose": -1}
    for objective, labels in (("regression", y), ("binary", (y > 0).double())):
        data = lightgbm.Dataset(x.numpy(), labels.numpy())
        model = lightgbm.train({"objective": objective, "num_threads": 1, **settings}, data, 4)
        yield objective, torch.from_numpy(model.predict(x.numpy()))


def computed(project, device):
    torch.manual_seed(0)
    cases = dict(globals()[project.replace("-", "_")](device))
    listed = {name: value if isinstance(value, list | tuple) else [value] for name, value in cases.items()}
    return {name: [each.detach().cpu() for each in values] for name, values in listed.items()}


if __name__ == "__main__":
    name, file = sys.argv[1:]
    found = computed(name, "cuda")
    torch.testing.assert_close(found, computed(name, "cpu"), rtol=2e-4, atol=2e-4)
    torch.save(found, file)
    print(f"{name}: {len(found)} cases match the CPU's")
