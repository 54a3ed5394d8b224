import collections
import copy
import dataclasses
import functools
import math
import os
import pickle
import random
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import command, eventually
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from corral import nas, search
from corral._nas.choices import StoredParams
from corral._nas.export import _source
from corral._nas.run import Plan
from corral._nas.training import _moved
from corral._search.space import Originals

IMAGES = torch.randn(6, 2, 4, 4, generator=torch.Generator().manual_seed(0))


def candidates(space, count=None):
    """Return params that the search itself proposes."""
    parameters = Plan(space, None, False).parameters
    options = {"engine": "benchmark", "strategy": "random", "seed": 0, "quiet": True}
    exp = search.run(len, parameters, mode="min", max_trials=count, **options)
    return [trial.params for trial in exp.trials]


class Gate(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.down, self.up = nn.Conv2d(4, hidden, 1), nn.Conv2d(hidden, 4, 1)
        self.gain = nn.Parameter(torch.randn(4, 1, 1))

    def forward(self, x):
        return x * self.up(self.down(x)).sigmoid() * self.gain


class Everything(nas.ModelSpace):
    def __init__(self):
        super().__init__()
        kernel = nas.ValueChoice([1, 3])
        self.stem = nas.Frozen(nn.Sequential(nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.ReLU(True)))
        self.register_buffer("shift", torch.tensor([0.5, -1.0]).view(1, 2, 1, 1))
        self.mix = nas.MutableConv2d(4, 4, kernel, padding=kernel // 2, bias=False)
        inner = nas.LayerChoice([nn.Tanh(), nn.Dropout2d(0.3)])
        block = nas.LayerChoice({"norm": nn.BatchNorm2d(4), "more": inner, "skip": nn.Identity()})
        self.blocks = nas.Repeat(block, (0, 2))
        self.gate = nas.mutable(Gate)(nas.choice("hidden", [1, 2]))
        self.skip, self.extra = nas.InputChoice(3, 2, "mean"), nas.InputChoice(2, None, "none")
        operations = [nn.Conv2d(4, 4, 1), nn.MaxPool2d(3, 1, 1)]
        self.cell = nas.Cell(operations, 2, 2, 2, "loose_end", concat_dim=2, label="cell")
        self.rate = nas.ValueChoice(search.uniform(0.1, 0.5), label="rate")
        self.memory = nn.LSTM(4, 3, batch_first=True)
        self.head = nn.Linear(3, 3)

    def forward(self, x, scale=2):
        a = self.stem(x - self.shift)
        b = self.mix(a)
        alias = b
        b += 1
        c = self.gate(self.blocks(b))
        d = self.cell([self.skip([a, alias, c]), c])
        self.extra([a, b])
        d = F.dropout(d, self.rate, self.training)[:, :, ::2, -1]
        out, _ = self.memory(d.transpose(1, 2).reshape(x.size(0), -1, 4))
        return {"y": self.head(self.head(out[:, -1])) * scale, "n": (-2) ** 2 - x.shape[0]}


def exported(space, choices, **options):
    names = {}
    exec(nas.export(space, choices, **options), names)
    return names["Model"]()


def behaviour(model, training):
    torch.manual_seed(1)
    x = IMAGES.clone().requires_grad_()
    result = model.train(training)(x)
    result["y"].square().sum().backward()
    gradients = sorted(p.grad.flatten().tolist() for p in model.parameters() if p.grad is not None)
    return result["y"].tolist(), result["n"], x.grad.tolist(), gradients


@pytest.mark.parametrize("name", ["Everything", "attending"])
def test_generated_source_matches_in_outputs_and_gradients_in_both_modes(name):
    space = globals()[name]
    for params in candidates(space, 12):
        generated, model = captured(space, params), nas.build(space, params, 0)
        copied = exported(space, params)
        copied.load_state_dict(model.state_dict())
        trained = behaviour(model, True)
        assert behaviour(copied, True) == trained
        assert behaviour(generated, True) == trained, params
        assert behaviour(generated, False) == behaviour(model, False) != trained, params


class Attending(nn.Module):
    def __init__(self, width):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, width, activation=F.gelu, batch_first=True)
        self.encoder, self.place = nn.TransformerEncoder(layer, 2), nn.Embedding(8, 4)
        self.memory = nas.MutableGRU(4, nas.ValueChoice([2, 3]))
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += 1
        x = x.flatten(1, 2) + self.place.weight / math.sqrt(x.size(-1))
        total = torch.zeros(6, 8, 4)
        total.add_(F.dropout(x, 0.5, self.place.training))
        y, _ = self.memory(self.encoder(total * self.seen))
        return {"y": y, "n": 0}


def attending():
    return nas.mutable(Attending)(nas.choice("width", [4, 8]))


def test_a_choice_in_a_branch_that_is_not_taken_makes_no_candidate():
    def space():
        width = nas.choice("width", [1, 2])
        wide = nn.Sequential(nas.MutableLinear(1, width), nas.MutableLinear(width, 1))
        first = nas.LayerChoice({"wide": wide, "none": nn.Identity()}, label="first")
        return nn.Sequential(first, nas.Repeat([copy.deepcopy(wide)], (0, 1), label="depth"))

    found = candidates(space)
    assert len(found) == 7 and {"first": "none", "depth": 0} in found
    assert nas.count_parameters(nas.build(space, {"first": "wide", "depth": 1, "width": 2})) == 14
    with pytest.raises(ValueError, match="no value for 'width'"):
        nas.build(space, {"first": "wide", "depth": 0})
    with pytest.raises(ValueError, match="'depth' is one of"):
        nas.build(space, {"first": "none", "depth": 2})


def test_mistakes_in_a_space_are_named():
    def clash():
        return nn.Sequential(*(nas.MutableDropout(nas.choice("p", [0, p])) for p in (0.1, 0.2)))

    with pytest.raises(ValueError, match="'p' is one decision"):
        nas.run(clash, len, mode="min")
    with pytest.raises(ValueError, match="has no choices"):
        nas.run(nn.ReLU, len, mode="min")
    with pytest.raises(TypeError, match="give it to a Mutable layer"):
        range(nas.choice("n", [1, 2]))


def branching(self, x):
    return x if x.sum() > 0 else -x


def noisy(self, x):
    return x + torch.randn(3)


def counting(self, x):
    self.calls = x
    return x


def dicey(self, x):
    return x * random.random()


class Optional(nn.Module):
    def __init__(self):
        super().__init__()
        self.bonus = nas.choice("bonus", [None, 5])

    def forward(self, x, step=1):
        x = x + step if isinstance(x, torch.Tensor) else x[0]
        return x if self.bonus is None else x * 2


@functools.cache
def plan_of(space):
    return Plan(space, None, True)


def captured(space, params, **task):
    """Return a candidate as a worker makes it under base."""
    plan = plan_of(space)
    task = {"source": _source(plan.network, params, []), **task}
    return plan.objective([], 0, [])._make(params, task)


def test_what_a_trace_has_missed_shows_at_the_first_input():
    assert captured(Optional, {"bonus": 5})(torch.ones(1)) == 4
    with pytest.raises(nas.CaptureError, match="differs from its module in training"):
        captured(Optional, {"bonus": None})(IMAGES)
    source = _source(Plan(Optional, None, True).network, {"bonus": None}, [])
    mutated = captured(Optional, {"bonus": None}, source=source.replace("2", "3"), unmutated=source)
    with pytest.raises(nas.CaptureError, match="differs from its module"):
        mutated(IMAGES)


def test_an_export_takes_the_branches_that_its_candidate_does():
    assert [exported(Optional, {"bonus": b})(torch.ones(1)) for b in (None, 5)] == [2, 4]
    with pytest.raises(AssertionError, match="as if it were a tensor"):
        exported(Optional, {"bonus": 5})([torch.ones(1)])
    kind = type("Odd", (nn.Module,), {"forward": lambda self, x: x + (self.training is True)})
    with pytest.raises(nas.CaptureError, match=r"tests self\.training with `is`"):
        nas.export(kind, {})


def pretrained(size=4):
    stem = nn.Sequential(nn.Conv2d(2, size, 3), nn.BatchNorm2d(size), nn.Conv2d(size, 4, 1))
    numbers = torch.Generator().manual_seed(7)
    state = {k: torch.rand(v.shape, generator=numbers) for k, v in stem.state_dict().items()}
    stem.load_state_dict(state)
    return stem


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        kernel = nas.ValueChoice([1, 3], label="kernel")
        self.conv = nas.MutableConv2d(width, width, kernel, padding=kernel // 2)
        self.norm, self.scale = nas.MutableBatchNorm2d(width), 1.0

    def forward(self, x):
        return x + self.norm(self.conv(x)) * self.scale


class Vision(nn.Module):
    def __init__(self, size=4):
        super().__init__()
        width = nas.ValueChoice([8, 16, 32])
        self.stem = nas.Frozen(pretrained(size))
        self.lift = nas.MutableConv2d(4, width, 1)
        self.blocks = nas.Repeat(Residual(width), (1, 2))
        self.act = nas.LayerChoice({"relu": nn.ReLU(), "leak": nn.PReLU()})
        self.place = nn.Parameter(torch.randn(1, 1, 8, 8) * 0.02)
        self.register_buffer("shift", torch.tensor([1.0, 2.0]).view(2, 1, 1), persistent=False)
        self.heads = nn.ModuleDict({"in": nas.MutableLinear(width, 3), "aux": nn.Linear(2, 2)})
        for m in self.modules():
            if isinstance(m, nn.Conv2d) and m.weight.requires_grad:
                m.weight.data.normal_(0, m.out_channels * m.kernel_size[0])
            elif isinstance(m, Residual):
                nn.init.constant_(m.norm.weight, 0.5)
                m.norm.eps = 0.1
        self.apply(lambda m: isinstance(m, nn.Linear) and nn.init.zeros_(m.bias))

    def forward(self, x):
        x = self.act(self.blocks(self.lift(self.stem(x - self.shift)))) + self.place.mean()
        return self.heads["in"](x.mean((2, 3)))


VISION = {"lift.out_channels": 32, "blocks.depth": 2, "kernel": 3, "act": "leak"}


def assert_starts_as_vision_does(model):
    assert model.lift.weight.std().item() == pytest.approx(32, rel=0.4)
    for block in model.blocks:
        assert block.conv.weight.std().item() == pytest.approx(96, rel=0.1)
        assert (block.norm.weight == 0.5).all() and block.norm.eps == 0.1
    assert not model.heads["in"].bias.any() and not model.heads["aux"].bias.any()
    assert model.place.std().item() == pytest.approx(0.02, rel=0.6)
    stem = model.train().stem.module
    torch.testing.assert_close(stem.state_dict(), pretrained().state_dict(), rtol=0, atol=0)
    assert not stem[1].training and not any(p.requires_grad for p in stem.parameters())


def test_a_space_initialises_its_mutable_layers_as_it_is_written():
    model = nas.build(Vision, VISION, 0)
    assert_starts_as_vision_does(model)
    graph = captured(Vision, VISION)
    assert isinstance(graph, Vision) and list(graph.state_dict()) == list(model.state_dict())
    torch.testing.assert_close(graph.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert type(pickle.loads(pickle.dumps(captured(nn.Tanh, {})))) is nn.Tanh
    with pytest.raises(ValueError, match=r"MutableConv2d at 'lift' was initialised.*as a class"):
        nas.run(Vision(), len, mode="min")
    with pytest.raises(RuntimeError, match=r"get a candidate with nas\.build"):
        Vision()(IMAGES)


def test_a_space_may_read_its_mutable_layers_and_nest_them():
    class Tower(nn.Sequential):
        def __init__(self, depth):
            biases = [nas.ValueChoice([False, True]) for _ in range(depth)]
            super().__init__(*(nas.MutableLinear(2, 2, bias) for bias in biases))
            for layer in self:
                nn.init.ones_(layer.weight)

    def space():
        conv = nas.MutableConv2d(2, nas.ValueChoice([1, 2, 3]), 3)
        size = conv(IMAGES)[0].numel()
        heads = nas.choice("heads", [1, 2, 3])
        attention = nas.LayerChoice([nn.Tanh(), nas.MutableMultiheadAttention(2, heads)])
        rest = nas.mutable(Tower)(nas.choice("depth", [1, 2])), attention
        return nn.Sequential(conv, nn.Flatten(), nn.Linear(size, 2), *rest)

    params = {"0.out_channels": 3, "depth": 2, "3.0.bias": False, "3.1.bias": False, "heads": 3}
    model = nas.build(space, {**params, "4": 0})
    assert model(IMAGES).shape == (6, 2) and model[2].in_features == 12
    assert [(layer.bias, layer.weight.sum()) for layer in model[3]] == [(None, 4)] * 2
    with pytest.raises(AssertionError, match="divisible"):
        nas.build(space, {**params, "4": 1})


def test_parts_that_are_made_outside_the_space_serve_each_candidate():
    width = nas.choice("width", [1, 2, 3])
    layer, part = nas.MutableLinear(3, width), nn.Sequential(nas.MutableLinear(width, 3))

    def space():
        return nn.Sequential(nas.Repeat(layer, 2), nas.Frozen(part))

    for size in 1, 3, 2:
        copies, frozen = nas.build(space, {"width": size})
        assert copies[1].out_features == frozen.module[0].in_features == size
        assert not torch.equal(copies[0].weight, copies[1].weight)


def test_a_graph_runs_until_an_evaluator_goes_beyond_it(monkeypatch):
    def changed(model, change):
        model.eval()(IMAGES)
        change(model)
        return model(IMAGES).tolist()

    changes = (
        lambda model: None,
        lambda model: setattr(model.blocks[0], "scale", 3.0),
        lambda model: model.blocks[0].register_forward_hook(lambda _, __, y: -y),
        lambda model: setattr(model, "blocks", nn.Identity()),
    )
    plain = [changed(nas.build(Vision, VISION, 0), change) for change in changes]
    assert [changed(captured(Vision, VISION), change) for change in changes] == plain
    assert len(set(map(str, plain))) == 4
    assert captured(Optional, {"bonus": 5})(torch.ones(1), step=2) == 6
    (model := captured(Vision, VISION).to("cpu"))(IMAGES)
    monkeypatch.delattr(Residual, "forward")
    assert model.train()(IMAGES).shape == model.eval()(IMAGES).shape == (6, 3)


def test_an_export_starts_as_its_candidate_does_and_loads_the_trained_one():
    first, second = exported(Vision, VISION), exported(Vision, VISION)
    assert_starts_as_vision_does(first)
    assert not torch.equal(first.lift.weight, second.lift.weight)
    model = nas.build(Vision, VISION)
    model(IMAGES).square().sum().backward()
    torch.optim.Adam(model.parameters(), 0.1).step()
    first.load_state_dict(model.state_dict())
    assert list(first.state_dict()) == list(model.state_dict())
    assert torch.equal(first.eval()(IMAGES), model.eval()(IMAGES))


def test_many_weights_are_exported_beside_the_source():
    source = nas.export(lambda: Vision(20_000), VISION, "net.py")
    assert len(source) < 5000 and Path("net.initial.pt").exists()
    stem = runpy.run_path("net.py")["Model"]().stem.module
    assert torch.equal(stem[0].weight, pretrained(20_000)[0].weight)


@pytest.mark.parametrize("kind", [nn.Linear, lambda *sizes: nas.Frozen(nn.Linear(*sizes))])
def test_a_candidate_that_is_one_layer_is_exported_with_its_keys(kind):
    def space():
        return nas.LayerChoice([kind(4, 2)], label="only")

    model, copied = nas.build(space, {"only": 0}, 0), exported(space, {"only": 0})
    copied.load_state_dict(model.state_dict())
    assert torch.equal(copied(IMAGES), model(IMAGES))
    assert torch.equal(captured(space, {"only": 0})(IMAGES), model(IMAGES))


def test_a_sum_of_inputs_is_one_candidate_for_each_set():
    def space():
        return nas.InputChoice(3, 2, label="skip")

    found = candidates(space)
    assert sorted(nas.build(space, params)([1, 10, 100]) for params in found) == [11, 101, 110]
    assert sorted(captured(space, params)([1, 10, 100]) for params in found) == [11, 101, 110]
    assert nas.build(space, {"skip/0": 2, "skip/1": 2})([1, 10, 100]) == 200  # as once stored
    assert len(candidates(lambda: nas.InputChoice(3, 2, "concat"))) == 9


def test_options_that_are_equal_or_made_anew_stay_distinct():
    def space():
        model = nn.Module()
        model.value = nas.choice("value", [1, 1.0, True, (1,), [1], lambda: 2, lambda: 3])
        return model

    for option in 1, 1.0, True, (1,), [1]:
        assert repr(nas.build(space, {"value": option}).value) == repr(option)
    stored = Originals().encode(Plan(space, None, False).parameters)["value"]["_value"]
    found = [nas.build(space, StoredParams(value=option)).value for option in stored]
    assert repr([v() if callable(v) else v for v in found]) == "[1, 1.0, True, (1,), [1], 2, 3]"


class Drawn(nn.Linear):
    def __init__(self, spread):
        super().__init__(2, 2)
        nn.init.normal_(self.weight, 0, spread)


class Drawing(nn.Module):
    def __init__(self):
        super().__init__()
        layers = {"usual": nn.Linear(2, 2), "wide": nn.Linear(2, 2)}
        nn.init.normal_(layers["wide"].weight, 0, 9)
        own = nas.mutable(Drawn)(nas.choice("spread", [1, 2]))
        self.first = nas.LayerChoice({**layers, "own": own})
        self.rest = nas.LayerChoice([nn.Identity(), nn.Sequential()])
        self.bonus = nas.choice("bonus", [0, 100])

    def forward(self, x):
        return self.rest(self.first(x))


def drawn_score(make_model):
    model = make_model()
    return model(torch.ones(2)).sum().item() + model.bonus


def test_twins_are_only_those_that_would_score_the_same():
    trials = nas.run(Drawing, drawn_score, engine="base", mode="max", strategy="grid").trials
    for trial in trials:
        assert trial.score == drawn_score(functools.partial(nas.build, Drawing, trial.params, 0))
    assert len(trials) == 16 and sum(trial.twin is None for trial in trials) == 8


def test_given_weights_tell_networks_apart():
    def filled(value):
        norm = nn.LayerNorm(2)
        nn.init.constant_(norm.weight, value)
        return norm

    nodes = Plan(lambda: nas.LayerChoice(map(filled, (1, 2, 1))), None, True).network["graph"]
    marks = [node["weights"] for node in nodes["nodes"] if node["kind"] == "module"]
    assert marks[0] == marks[2] != marks[1]


@pytest.mark.parametrize("forward", [branching, noisy, dicey, counting])
def test_what_cannot_be_captured_is_refused_with_its_line(forward):
    kind = type("Odd", (nn.Module,), {"forward": forward})
    where = "Odd.forward sets self.calls" if forward is counting else r"test_nas.py:\d+: return x"
    with pytest.raises(nas.CaptureError, match=f"{where}.*engine='py'"):
        nas.run(lambda: nas.LayerChoice([kind(), nn.ReLU()]), len, mode="min", engine="base")


def test_the_benchmark_spaces_have_their_published_sizes_and_search_their_tables():
    best = nas.build(nas.NasBenchMacro, {f"layer{i}": op for i, op in enumerate("22212220")})
    assert nas.count_parameters(best) == 1_985_514
    assert nas.count_flops(best, torch.zeros(1, 3, 32, 32)) == 85_164_544

    def cell(op):
        return f"|{op}~0|+|{op}~0|{op}~1|+|{op}~0|{op}~1|{op}~2|"

    with open("201.csv", "w") as table:
        rows = zip(("none", "nor_conv_1x1", "nor_conv_3x3"), (10, 80, 90), strict=True)
        table.write("arch,acc\n" + "".join(f"{cell(op)},{acc}\n" for op, acc in rows))
    limit = nas.max_parameters(1e6)
    exp = nas.run(nas.NasBench201, "201.csv", metric="acc", mode="max", limits=limit, quiet=True)
    assert len(exp.trials) == 2 and exp.best.params["2_3"] == "nor_conv_1x1"
    assert "nn.Conv2d(64, 64, 1, bias=False)" in nas.export(nas.NasBench201, exp.best)


def small():
    stem = nas.Frozen(nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True)))
    width = nas.choice("width", [2, 4, 99])
    middle = nas.LayerChoice(
        {"norm": nas.MutableBatchNorm2d(width), "drop": nn.Dropout()}, label="op"
    )
    head = nn.Flatten(), nas.MutableLinear(4 * width, 3)
    return nn.Sequential(stem, nn.Dropout(0.2, True), nas.MutableConv2d(4, width, 1), middle, *head)


class Jittered(TensorDataset):
    def __getitem__(self, index):
        with open("reads", "a") as reads:
            reads.write(".")
        image, label = super().__getitem__(index)
        return image + torch.randn_like(image), label


class Moody(nas.Classification):
    def loss(self, model, batch):
        if self.lr == 0.5:
            raise ValueError("too fast")
        if self.lr == 0.7 and not os.path.exists("crashed"):
            open("crashed", "w").close()
            os._exit(3)
        return super().loss(model, batch)

    def measure(self, model, batch):
        return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def test_a_candidate_does_the_same_under_every_engine_and_fused_ones_fail_alone():
    dataset = Jittered(IMAGES, torch.arange(6) % 3)
    data = nas.Data(dataset, dataset, epochs=nas.choice("epochs", [2, 3]), batch_size=4)
    evaluator = Moody(data, lr=nas.choice("lr", [0.01, 0.1, 0.5, 0.7]))
    names = "width", "op", "lr", "epochs"
    first = [(2, "norm", 0.1, 3), (4, "drop", 0.01, 2), (4, "norm", 0.5, 3), (99, "drop", 0.1, 2)]
    first = [dict(zip(names, values, strict=True)) for values in first]

    def outcomes(engine, first, **options):
        open("reads", "w").close()
        options.update(first=first, strategy=lambda _: None, limits=nas.max_parameters(500))
        trials = nas.run(small, evaluator, engine=engine, mode="min", **options).trials
        return [(t.state, t.curve) for t in trials], trials, os.path.getsize("reads")

    solo, _, solo_reads = outcomes("py", first)
    assert [state for state, _ in solo] == ["trained", "trained", "failed", "invalid"]
    fused, trials, reads = outcomes("cgo", first, max_concurrency=4, batch_waiting_time=600)
    assert fused == solo and reads == 3 * 12 < solo_reads
    assert trials[0].note == "fused with 1, 2, 3, sharing the data and 3 frozen layers"
    assert [trial.attempts for trial in trials] == [1] * 4

    crashing = [first[0], {**first[1], "lr": 0.7}]
    again, trials, _ = outcomes("cgo", crashing, max_concurrency=2, batch_waiting_time=600)
    assert again[0] == solo[0] and [(t.state, t.attempts) for t in trials] == [("trained", 2)] * 2
    assert trials[1].note == "alone, since its batch failed as a whole"


Batch = collections.namedtuple("Batch", "x y")


def test_a_batch_of_any_shape_is_copied():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Pair:
        x: object

    packed = nn.utils.rnn.pack_sequence([torch.zeros(1)])
    batch = collections.UserDict(a=Pair([torch.zeros(1)]), b=torch.zeros(1).numpy(), c=packed)
    own = _moved(batch, torch.device("cpu"))
    own["a"].x[0][0] = own["b"][0] = own["c"].data[0] = 1
    assert batch["a"].x[0][0] == batch["b"][0] == packed.data[0] == 0


def stateful_loader():
    pairs = [Batch(*pair) for pair in zip(IMAGES, torch.arange(6) % 3, strict=True)]
    return DataLoader(pairs, 2, True, generator=torch.Generator().manual_seed(0))


class Meddling(Moody):
    def optimizer(self, model):
        if self.habit == "thaws":
            model.requires_grad_(True)
        if self.habit == "redraws":
            for parameter in model.parameters():
                parameter.data.normal_()
        return super().optimizer(model)

    def loss(self, model, batch):
        self.steps.append(search.get_sequence_id())
        (search.get_output_dir() / "steps").write_text(str(self.steps))
        if self.habit == "scribbles":
            batch.x.mul_(2)
        if self.habit == "reports":
            search.report_intermediate_result(len(self.steps))
        if self.habit == "exits":
            sys.exit(0)
        if self.habit == "hangs":
            open("hung", "w").close()
            threading.Event().wait()
        return super().loss(model, batch) + sum(p.square().sum() for p in model.parameters())


class Backwards(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.stem = nn.Linear(4, 3), nas.Frozen(nn.Linear(32, 4))

    def forward(self, x):
        return self.head(self.stem(x.flatten(1)))


def meddle(engine, habits, **options):
    data = nas.Data(stateful_loader, stateful_loader, epochs=2)
    evaluator = Meddling(data, habit=nas.choice("habit", habits), steps=[], lr=0.1)
    options["first"] = [{"habit": habit} for habit in habits]
    if engine == "cgo":
        options.update(max_concurrency=len(habits), batch_waiting_time=600)
    options.setdefault("strategy", lambda _: None)
    return nas.run(Backwards, evaluator, engine=engine, mode="min", **options).trials


@pytest.mark.slow
def test_whatever_an_evaluator_does_it_does_to_its_own_member():
    habits = ["scribbles", "none", "thaws", "redraws", "reports", "exits"]
    solo, fused = meddle("py", habits), meddle("cgo", habits, name="meddlers")
    assert [t.state for t in solo] == ["trained"] * 5 + ["failed"]
    assert len({t.curve[-1] for t in solo[:4]}) == 4
    assert [(t.state, t.curve, t.attempts) for t in fused] == [(t.state, t.curve, 1) for t in solo]
    assert "1 frozen layer" in fused[0].note
    written = {path.read_text() for path in Path().rglob("meddlers-*/*/steps")}
    assert written == {str([index] * 6) for index in range(5)} | {"[5]"}


@pytest.mark.slow
def test_an_engine_of_ones_own_fuses_what_it_is_given():
    dataset = TensorDataset(IMAGES, torch.arange(6) % 3)
    evaluator = Moody(nas.Data(dataset, dataset))
    options = {"mode": "min", "max_concurrency": 2, "batch_waiting_time": 600}
    with nas.init_execution_engine("cgo", small, evaluator, **options) as engine:
        models = engine.submit_models({"width": 2, "op": "drop"}, {"width": 4, "op": "norm"})
        engine.wait_models(*models)
    assert [(m.state, m.note[:12]) for m in models] == [
        ("trained", f"fused with {i}") for i in (1, 0)
    ]


@pytest.mark.slow
def test_stopping_a_member_that_hangs_frees_the_others():
    def stop_it(engine):
        eventually(lambda: os.path.exists("hung"))
        engine.cancel_models(engine.list_models()[1])

    trials = meddle("cgo", ["none", "hangs"], strategy=stop_it)
    assert [(t.state, t.attempts) for t in trials] == [("trained", 2), ("stopped", 1)]


@pytest.mark.slow
def test_equal_networks_train_once_and_the_best_stands_alone():
    def space():
        options = {"relu": nn.ReLU(), "skip": nn.Identity()}
        first, second = (nas.LayerChoice(copy.deepcopy(options)) for _ in range(2))
        return nn.Sequential(nn.Linear(2, 2), first, second)

    def evaluator(make_model, bonus):
        with open("runs", "a") as runs:
            runs.write(".")
        return sum(isinstance(m, nn.ReLU) for m in make_model().modules()) + bonus

    bonus = {"bonus": search.choice(0, 10)}
    exp = nas.run(space, evaluator, engine="base", mode="max", hyperparameters=bonus, concurrency=2)
    assert sorted(trial.score for trial in exp.trials) == [0, 1, 1, 2, 10, 11, 11, 12]
    assert os.path.getsize("runs") == 6 == sum(trial.twin is None for trial in exp.trials)
    assert all(trial.twin < trial.id for trial in exp.trials if trial.twin is not None)
    command("search", "export", exp.name, "--model", "-o", "model.py")
    with open("model.py") as file:
        assert file.read() == nas.export(space, exp.best)
    check = (
        "import sys, model, torch; model.Model()(torch.ones(2)); assert 'corral' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True, env={"PATH": ""})


@pytest.mark.slow
def test_repeats_are_trained_anew_and_any_engine_resumes_and_exports_them():
    def search_with(engine, max_trials):
        space = nn.Sequential(pretrained(), nas.MutableLinear(2, nas.ValueChoice([1, 2])))
        bonus = {"bonus": search.choice(0)}
        options = {"repeat": True, "name": "again", "resume": True, "strategy": "random"}
        options.update(engine=engine, max_trials=max_trials, hyperparameters=bonus)
        return space, nas.run(space, first_output, mode="max", **options)

    search_with("cgo", 3)
    space, exp = search_with("py", 6)
    assert len({trial.score for trial in exp.trials}) == 6
    assert not any(trial.twin is not None or trial.outdated for trial in exp.trials)
    assert (
        command("search", "export", "again", "--model")
        == nas.export(space, exp.best.params).strip()
    )


def first_output(make_model, bonus):
    return make_model()(IMAGES).flatten()[0].item() + bonus


def test_a_mutators_later_decisions_depend_on_its_earlier_ones():
    def space():
        return nn.Sequential(nn.Linear(2, 2), nas.Placeholder("slot"), nn.Tanh())

    def grow(graph):
        (slot,) = graph.labelled("slot")
        kind = graph.choose("kind", ["drop", "leak", "none", "loop"])
        if kind == "none":
            graph.remove(slot)
        elif kind == "loop":
            graph.rewire(slot, slot.inputs[0], graph.of_type(nn.Tanh)[0])
        elif kind == "drop":
            graph.replace(slot, nn.Dropout(graph.choose("amount", [0.1, 0.2])))
        else:
            graph.insert_after(slot, F.leaky_relu, graph.choose("amount", [0.3, 0.4, 0.5]))

    exp = nas.run(
        space, lambda make: make()(torch.ones(2))[0], engine="base", mode="max", mutators=[grow]
    )
    edits = {
        t.mutations[0]["edits"][0]: t for t in exp.trials if t.twin is None and t.state == "trained"
    }
    assert len({t.network for t in exp.trials if t.state == "trained"}) == 6
    assert (
        "would depend on itself"
        in next(t for t in exp.trials if t.state == "invalid").cause.message
    )
    dropping = edits["replaced layer_1 with nn.Dropout(p=0.2)"]
    assert "self.new_dropout1 = nn.Dropout(p=0.2)" in nas.export(space, dropping, mutators=[grow])


def test_a_layer_that_a_mutator_places_starts_as_the_mutator_made_it():
    def space():
        return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 30))

    def swap(graph):
        layer = nn.Linear(2, 2)
        layer.weight.data = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        nn.init.uniform_(layer.bias, 7, 8)
        graph.replace(graph.of_type(nn.Linear)[1], layer)

    plan = Plan(space, None, True)
    source, unmutated = (_source(plan.network, {}, mutators) for mutators in ([swap], []))
    trained = captured(space, {}, source=source, unmutated=unmutated)
    copied = exported(space, {}, mutators=[swap])
    for model in trained, copied:
        assert nas.count_parameters(model) == 12 and model.new_linear1.weight.sum() == 10
        assert all(7 <= bias <= 8 for bias in model.new_linear1.bias)
    copied.load_state_dict(trained.state_dict())
    assert torch.equal(copied(torch.ones(2)), trained(torch.ones(2)))
