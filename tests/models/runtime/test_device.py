import builtins
import io
import os

import pytest
import torch

from textblind import Classifier, Settings
from textblind.errors import ModelError
from textblind.models.backbone import Backbone
from textblind.models.runtime.device import Runtime


def with_gpus(monkeypatch, count, capability=(9, 0)):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "sm_100a", "compute_120"])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(("gpus", "device"), [(0, "cuda"), (0, "cuda:0"), (1, "cuda:1")])
def test_asking_for_a_gpu_that_is_not_there_is_an_error(monkeypatch, gpus, device):
    with_gpus(monkeypatch, gpus)
    with pytest.raises(ModelError, match="finds no such GPU"):
        Runtime.choose(Settings(device=device))


@pytest.mark.parametrize("device", ["gpu", "cuda:x", "cuda:-1", "cuda:", "cuda:00", "cpu:"])
def test_a_misspelt_device_is_explained(monkeypatch, device):
    with_gpus(monkeypatch, 1)
    with pytest.raises(ModelError, match="auto, cpu, mps, cuda or cuda:N"):
        Runtime.choose(Settings(device=device))


@pytest.mark.parametrize("device", ["auto", "AUTO"])
@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp16"), ((8, 9), "bf16"), ((13, 0), "bf16")])
def test_a_gpu_is_used_when_present_in_bf16_if_it_has_it(monkeypatch, device, capability, precision):
    with_gpus(monkeypatch, 1, capability)
    runtime = Runtime.choose(Settings(device=device))
    assert (runtime.device.type, runtime.precision, runtime.packs_weights) == ("cuda", precision, False)


@pytest.mark.parametrize(("units", "precision"), [("avx2", "fp32"), ("avx512_bf16", "bf16"), ("amx_bf16", "bf16")])
def test_a_cpu_runs_in_bf16_only_if_it_has_the_units(monkeypatch, units, precision):
    with_gpus(monkeypatch, 0)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {units: True})
    monkeypatch.setattr("textblind.models.runtime.device.onednn_has_bf16", lambda: True)
    runtime = Runtime.choose(Settings())
    assert (runtime.device.type, runtime.precision) == ("cpu", precision)


@pytest.mark.parametrize("capability", [(6, 1), (7, 0)])
def test_a_gpu_that_pytorch_has_no_kernels_for_is_named_and_not_used(monkeypatch, caplog, capability):
    with_gpus(monkeypatch, 1, capability)
    assert Runtime.choose(Settings()).device.type == "cpu"
    assert "but the CPU is used: this build of PyTorch has no kernels for the Tesla" in caplog.text
    with pytest.raises(ModelError, match="no kernels for the Tesla"):
        Runtime.choose(Settings(device="cuda"))


def test_a_macs_gpu_is_used_in_fp16(monkeypatch):
    with_gpus(monkeypatch, 0)
    with pytest.raises(ModelError, match="Apple silicon"):
        Runtime.choose(Settings(device="mps"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert ((runtime := Runtime.choose(Settings())).device.type, runtime.precision) == ("mps", "fp16")


def test_a_model_defends_in_fp16(small, goose_cat):
    half, exact = (Classifier(settings=Settings(**small, precision=each, device="cpu")) for each in ("fp16", "fp32"))
    assert half.embed_images([goose_cat])[0] @ exact.embed_images([goose_cat])[0] > 0.999


def test_a_second_gpu_is_claimed_before_the_model_is_read(monkeypatch):
    with_gpus(monkeypatch, 2)
    monkeypatch.setattr(torch.cuda, "set_device", (claimed := []).append)
    with pytest.raises(ModelError, match="does not exist"):
        Backbone.load(Settings(model="/no/such/model", device="cuda:1"))
    assert claimed == [torch.device("cuda:1")] and not torch.backends.cuda.cudnn_sdp_enabled()


def test_threads_follow_a_containers_cpu_quota(monkeypatch, small):
    quota, exists, real_open, threads = "/sys/fs/cgroup/cpu.max", os.path.exists, open, []

    def open_file(path, *args, **kwargs):
        return io.StringIO("300000 100000\n") if path == quota else real_open(path, *args, **kwargs)

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(builtins, "open", open_file)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    backbone = Backbone.load(Settings(model=small["model"], device="cpu"))
    assert threads == [3]
    assert backbone.runtime.batch_size == 6
