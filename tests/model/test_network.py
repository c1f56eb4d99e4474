import copy
import re
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from tests.model.scenes import first_conditions, settings
from wildworld_assets.dataset.camera import CameraTrack, plucker_embedding
from wildworld_assets.model.batches import collate, control_tensors, on_device
from wildworld_assets.model.checkpoint import Config, TrainedOn
from wildworld_assets.model.codecs import CosineCodec
from wildworld_assets.model.devices import needed_bytes
from wildworld_assets.model.network import Network, StateControl
from wildworld_assets.model.presets import METHODS, PRESETS, settings_for
from wildworld_assets.model.starting_weights import new_network
from wildworld_assets.model.state_fields import StateFields
from wildworld_assets.model.trainer import new_optimizer
from wildworld_assets.model.world_model import WorldModel

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")


def config_for(conditions, chosen, method="statectrl"):
    fields = StateFields.fit([(conditions.state, None, conditions.camera)]) if method == "statectrl" else None
    dataset = TrainedOn(name="", hash="", train_sessions=[], train_videos=[])
    return Config(method=method, preset="", settings=chosen, processes=1, dataset=dataset, fields=fields)


def random_model(conditions, method="statectrl", **changes):
    """No weight is zero, so that every condition reaches the output."""
    config = config_for(conditions, settings_for(method, "cpu", settings(**changes)), method)
    network, random = new_network(method, config.settings, config.fields), torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn(weight.shape, generator=random)
    return WorldModel(config, network)


def output_of(model, conditions, network=None):
    batch = model._batch(conditions)
    levels = torch.full((1, model.config.settings.latent_frames), 0.5)
    return (network or model.network)(batch["masked"], levels, batch)[0]


@pytest.mark.parametrize(("method", "channels"), [*zip(METHODS, (48, 100, 148, 100), strict=True)])
def test_the_paper_preset_has_the_real_shapes(hunts, method, channels):
    conditions, chosen = first_conditions(hunts), settings_for(method, "paper")
    config = config_for(conditions, chosen, method)
    controls = control_tensors(config, conditions.camera, conditions.state)
    with torch.device("meta"):
        network, latents = Network(method, chosen), torch.empty(1, 48, 21, 34, 60)
        network.state = config.fields and StateControl(config.fields, chosen)
        batch = on_device(collate([controls], chosen), chosen, torch.device("meta")) | {
            "masked": latents,
            "text": torch.empty(1, 512, 4096),
            **({"skeleton": latents} if method == "skelctrl" else {}),
        }
        output, losses = network(latents, torch.empty(1, 21), batch)
    assert output.shape == (1, 48, chosen.latent_frames, *chosen.grid()) == latents.shape
    assert network.backbone.patch_embedding.in_channels == channels
    assert sum(w.numel() for w in network.backbone.parameters()) == 4_999_787_712 + (channels - 48) * 4 * 3072
    assert {*losses} == ({"decoder", "predictor"} if method == "statectrl" else set())


def test_our_forward_pass_equals_the_stock_one(hunts):
    model = random_model(first_conditions(hunts), "baseline", layout="ti2v")
    latents, levels, text = torch.randn(2, 12, 11, 4, 6), torch.rand(2, 11), torch.randn(2, 3, 64)
    ours, _ = model.network(latents, levels, {"text": text})
    stock = model.network.backbone(latents, 1000 * levels.repeat_interleave(6, 1), text).sample
    torch.testing.assert_close(ours, stock)


def test_gradients_are_equal_with_checkpointing_after_two_passes_and_in_a_copy(hunts):
    conditions, gradients = first_conditions(hunts), []
    for is_on in (False, True):
        model = random_model(conditions, gradient_checkpointing=is_on)
        network, runs = copy.deepcopy(model.network).train(), []
        network.backbone.blocks[0].register_forward_pre_hook(lambda *_, runs=runs: runs.append(1))
        both = (conditions, conditions.edited("player", hp=1))
        sum(output_of(model, given, network).square().mean() for given in both).backward()
        gradients.append({name: w.grad for name, w in network.named_parameters() if w.grad is not None})
        assert len(runs) == 2 + 2 * is_on
    assert gradients[0]["state.encoder.levels.entity.mlp.0.weight"].any()
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-9)


def with_slots(conditions, slots):
    """Slot -1 is an empty one."""
    state = dict(conditions.state)
    for name in ("entity_discrete", "entity_continuous", "entity_mask", "present"):
        state[name] = state[name][:, slots]
    state["present"] = state["present"] & (np.array(slots) >= 0)
    return replace(conditions, state=state | {"is_monster": state["is_monster"][slots]})


@torch.no_grad()
def test_the_order_and_number_of_entities_do_not_matter(hunts):
    model = random_model(conditions := first_conditions(hunts))
    expected, slots = output_of(model, conditions), np.flatnonzero(conditions.state["present"][0]).tolist()
    assert len(slots) == 2
    for arranged in (slots[::-1], [-1, *slots, -1, -1]):
        torch.testing.assert_close(output_of(model, with_slots(conditions, arranged)), expected)
    for others in (slots[1:], slots * 9, [-1], []):
        output = output_of(model, with_slots(conditions, np.array(others, int)))
        assert output.isfinite().all()
        assert not torch.allclose(output, expected, atol=1e-4)


def test_an_id_that_training_never_saw_is_read_as_unknown(hunts):
    model = random_model(conditions := first_conditions(hunts))
    new, newer = (conditions.edited("player", action=token) for token in ("quarry:fly", "quarry:swim"))
    assert model.config.fields.unseen(new.state) == ["action quarry:fly"]
    assert np.array_equal(model.generate(new), model.generate(newer))
    assert not np.array_equal(model.generate(new), model.generate(conditions))


def test_the_autoregressive_mode_reads_the_first_state_alone(hunts):
    model = random_model(conditions := first_conditions(hunts))
    later, first = (conditions.edited("player", from_frame=frame, hp=1, action="x") for frame in (1, 0))
    later.state["present"][1:] = False
    later.state["entity_continuous"][1:] += 5
    later.state["global_continuous"][1:] += 5
    expected = model.generate(conditions, autoregressive=True)
    assert np.array_equal(model.generate(later, autoregressive=True), expected)
    assert not np.array_equal(model.generate(first, autoregressive=True), expected)
    assert not np.array_equal(model.generate(later), model.generate(conditions))


def test_the_cosine_codec_loses_nothing_when_it_keeps_every_frequency():
    whole = settings_for("baseline", "cpu", settings(pixels_per_latent=2, latent_channels=96))
    pictures = np.random.default_rng(0).integers(256, size=(81, 32, 48, 3), dtype=np.uint8)
    latents = (codec := CosineCodec(whole, CPU)).encode(pictures)
    assert np.array_equal(codec.decode(latents), pictures)
    torch.testing.assert_close(latents[:, 0], codec.encode_masked(pictures[0])[:, 0])


def test_the_rays_are_those_of_the_exports(hunts):
    model = random_model(conditions := first_conditions(hunts), "camctrl", rays_per_latent=2)
    poses, known = conditions.camera.camera_to_world.copy(), np.arange(81) != 7
    poses[:, :3, 3], poses[7] = np.random.default_rng(0).normal(size=(81, 3)), np.nan
    lenses = np.where(known[:, None], conditions.camera.intrinsics, np.nan)
    small = (camera := CameraTrack(lenses, poses, conditions.camera.size)).stretched((8, 12))
    expected = np.nan_to_num(plucker_embedding(small.intrinsics, poses, small.size))
    rays = model._batch(replace(conditions, camera=camera))["rays"][0].movedim(1, -1)
    np.testing.assert_allclose(rays, expected, atol=1e-5)


def test_the_presets_differ_only_in_size_codec_and_schedule():
    size = {"height", "width", "layers", "heads", "head_width", "feed_forward_width", "state_width"}
    size |= {"state_layers", "rays_per_latent", "weights", "precision", "gradient_checkpointing"}
    codec = {"codec", "codec_weights", "latent_channels", "pixels_per_latent", "text_width", "text_tokens"}
    schedule = {"steps", "batch", "stride", "learning_rate", "weight_decay", "decay_share", "save_every"}
    schedule |= {"sampling_steps", "guidance", "loader_workers"}
    cpu, gpu, paper = (
        settings_for("statectrl", name).model_dump(exclude=size | codec | schedule) for name in PRESETS
    )
    assert cpu == gpu == paper


@pytest.mark.parametrize(
    ("preset", "processes", "card_gb"), [("gpu", 1, 24), ("paper", 2, 80), ("paper", 8, 80)]
)
def test_by_our_estimate_a_preset_leaves_a_third_of_its_cards_free(preset, processes, card_gb):
    needed = needed_bytes("statectrl", settings_for("statectrl", preset), to_train=True, processes=processes)
    assert needed < 2 / 3 * card_gb * 1e9


def test_an_entity_reaches_the_tokens_where_it_is_seen(hunts):
    model = random_model(conditions := first_conditions(hunts), height=64, width=128)
    weights = model.network.state.alignment._weights(model._batch(conditions)).detach()[0, 0]
    player, monster = np.flatnonzero(conditions.state["present"][0])
    row, column = divmod(int(weights[:, player].sum(-1).argmax()), 8)
    ys, xs = np.nonzero(conditions.first_frame[..., 2] < 50)
    assert (row + 0.5, column + 0.5) == pytest.approx((ys.mean() / 18, xs.mean() / 16), abs=0.8)
    # It is behind the camera.
    assert not weights[:, monster].any()


def test_only_matrices_decay(hunts):
    model = random_model(first_conditions(hunts))
    names = {weight: name for name, weight in model.network.named_parameters()}
    decayed, kept = new_optimizer(model.network, model.config.settings).param_groups
    assert (decayed["weight_decay"] > 0, kept["weight_decay"]) == (True, 0)
    assert all(weight.ndim > 1 and names[weight].endswith("weight") for weight in decayed["params"])
    assert all(w.ndim == 1 or re.search("table|embeddings", names[w]) for w in kept["params"])
