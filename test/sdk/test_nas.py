import collections
import copy
import dataclasses
import math
import os
import random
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
from corral._nas.candidate import Builder
from corral._nas.generated import instantiate
from corral._nas.objective import Objective
from corral._nas.run import _Plan
from corral._nas.training import _moved

IMAGES = torch.randn(6, 2, 4, 4, generator=torch.Generator().manual_seed(0))


def candidates(space, count=None):
    """Return params that the search itself proposes."""
    parameters = _Plan(space, None, False).parameters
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
    sources = _Plan(space, None, True).sources
    for params in candidates(space, 12):
        builder = Builder(space, params, 0)
        source = nas.export(space, params)
        generated = instantiate(source, builder, sources)
        trained = behaviour(builder.model, True)
        assert behaviour(generated, True) == trained, source
        assert behaviour(generated, False) == behaviour(builder.model, False) != trained, source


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


def test_what_a_trace_has_missed_shows_at_the_first_input():
    kind = type("Odd", (nn.Module,), {"forward": lambda _, x: x + isinstance(x, torch.Tensor)})

    def space():
        return nas.LayerChoice([kind()], label="only")

    objective = Objective(space, None, [], 0, {})
    model = objective._make({"only": 0}, {"source": nas.export(space, {"only": 0})})
    with pytest.raises(nas.CaptureError, match="differs from its module in training"):
        model(IMAGES)


def test_given_weights_tell_networks_apart():
    def filled(value):
        norm = nn.LayerNorm(2)
        nn.init.constant_(norm.weight, value)
        return norm

    nodes = _Plan(lambda: nas.LayerChoice(map(filled, (1, 2, 1))), None, True).network["graph"]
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
