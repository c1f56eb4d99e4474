"""The `paper` preset's parts, from small checkpoints with the real layouts."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from diffusers import AutoencoderKLWan
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

from tests.model.running import weights
from tests.model.scenes import first_conditions
from tests.support.commands import wildworld
from wildworld_assets.errors import UsageError
from wildworld_assets.model import load_model
from wildworld_assets.model.network import Network
from wildworld_assets.model.presets import settings_for
from wildworld_assets.model.starting_weights import new_network

pytestmark = pytest.mark.slow
WIDTH, FEED_FORWARD, TEXT = 24, 40, 16
SMALL = {"layers": 2, "heads": 2, "head_width": 12, "feed_forward_width": FEED_FORWARD, "text_width": TEXT}
SMALL |= {"height": 32, "width": 32, "text_tokens": 8, "state_width": 8, "state_layers": 1}


def small(**changes):
    return [f"{key}={value}" for key, value in (SMALL | changes).items()]


def fun_tensors(method):
    """With the names that VideoX-Fun gives them."""
    square = (WIDTH, WIDTH)
    layers = {
        "patch_embedding": (WIDTH, 148 if method == "skelctrl" else 100, 1, 2, 2),
        "text_embedding.0": (WIDTH, TEXT),
        "text_embedding.2": square,
        "time_embedding.0": (WIDTH, 256),
        "time_embedding.2": square,
        "time_projection.1": (6 * WIDTH, WIDTH),
        "head.head": (4 * 48, WIDTH),
    }
    shapes = {"head.modulation": (1, 2, WIDTH)}
    for block in ("blocks.0", "blocks.1"):
        for attention in (f"{block}.self_attn", f"{block}.cross_attn"):
            layers |= {f"{attention}.{part}": square for part in "qkvo"}
            shapes |= {f"{attention}.norm_{part}.weight": (WIDTH,) for part in "qk"}
        layers |= {f"{block}.ffn.0": (FEED_FORWARD, WIDTH), f"{block}.ffn.2": (WIDTH, FEED_FORWARD)}
        layers[f"{block}.norm3"], shapes[f"{block}.modulation"] = (WIDTH,), (1, 6, WIDTH)
    if method == "skelctrl":
        layers["ref_conv"] = (WIDTH, 48, 2, 2)
    else:
        layers["control_adapter.conv"] = (WIDTH, 24 * 16 * 16, 2, 2)
        layers |= {f"control_adapter.residual_blocks.0.conv{n}": (*square, 3, 3) for n in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = torch.Generator().manual_seed(0)
    return {name: (0.1 * torch.randn(shape, generator=random)).bfloat16() for name, shape in shapes.items()}


def saved(tensors, folder):
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "diffusion_pytorch_model.safetensors")
    return folder


@pytest.mark.parametrize("method", ["camctrl", "skelctrl"])
def test_every_tensor_of_a_fun_checkpoint_is_loaded(tmp_path, method):
    tensors = fun_tensors(method)
    network = new_network(
        method, settings_for(method, "paper", small(weights=saved(tensors, tmp_path))), None
    )
    loaded = network.state_dict()
    assert sorted(t.sum().item() for t in loaded.values()) == sorted(
        t.float().sum().item() for t in tensors.values()
    )
    assert loaded["backbone.blocks.1.attn2.to_k.weight"].equal(
        tensors["blocks.1.cross_attn.k.weight"].float()
    )
    assert loaded["backbone.blocks.1.norm2.weight"].equal(tensors["blocks.1.norm3.weight"].float())


def test_the_baseline_starts_from_the_layout_of_diffusers(tmp_path):
    chosen = settings_for("baseline", "paper", small(weights=tmp_path))
    (backbone := Network("baseline", chosen).backbone).save_pretrained(tmp_path / "transformer")
    torch.testing.assert_close(
        new_network("baseline", chosen, None).backbone.state_dict(), backbone.state_dict()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("control_adapter.conv.bias"), r"1 key missing \(control_adapter.conv.bias"),
        (lambda t: t.update({"stray.weight": torch.ones(1)}), r"1 key left over \(.*stray.weight"),
        (lambda t: t.update(fun_tensors("skelctrl")), r"ref_conv.*is \(24, 148, 1, 2, 2\), not \(24, 100"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, change, message):
    change(tensors := fun_tensors("camctrl"))
    with pytest.raises(UsageError, match=message):
        new_network(
            "camctrl", settings_for("camctrl", "paper", small(weights=saved(tensors, tmp_path))), None
        )


@pytest.fixture(scope="module")
def small_wan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wan")
    AutoencoderKLWan(
        base_dim=4,
        decoder_base_dim=4,
        z_dim=48,
        num_res_blocks=1,
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
        scale_factor_spatial=16,
        latents_mean=[0.1] * 48,
        latents_std=[0.5] * 48,
    ).save_pretrained(folder / "vae")
    text = UMT5Config(vocab_size=4, d_model=TEXT, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    UMT5EncoderModel(text).save_pretrained(folder / "text_encoder")
    words = Tokenizer(models.WordLevel({"<unk>": 0, "the": 1, "a": 2, "</s>": 3}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    # As T5's does, so that the empty prompt has a token.
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 3)])
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "tokenizer")
    return folder


@pytest.mark.parametrize(("method", "lora"), [("statectrl", ["--lora", 2]), ("skelctrl", [])])
def test_the_paper_preset_trains_and_generates(hunts, small_wan, tmp_path, method, lora):
    fun = saved(fun_tensors(method), tmp_path / "fun")
    changes = small(weights=fun, codec_weights=small_wan, sampling_steps=2, learning_rate=0.01)
    options = [part for change in changes for part in ("--set", change)]
    finished = wildworld("train", method, "--out", hunts, "--preset", "paper", "--steps", 2, *lora, *options)
    assert finished.status == 0, finished

    own = weights(checkpoint := hunts / "checkpoints" / method)
    if lora:
        assert all(name.startswith("state.") or ".lora_" in name for name in own)
        assert all(tensor.any() for name, tensor in own.items() if "lora_B" in name or "injections" in name)
    else:
        assert not own["ref_conv.bias"].equal(fun_tensors(method)["ref_conv.bias"].float())
    model, conditions = load_model(checkpoint), first_conditions(hunts)
    video = model.generate(conditions)
    assert video.shape == (81, 72, 128, 3)
    assert not np.array_equal(video, model.generate(conditions, seed=1))
