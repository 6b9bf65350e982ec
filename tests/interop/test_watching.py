"""Lockstep's event files in TensorBoard's own readers, and its report in Chromium.

    LOCKSTEP=build/lockstep pytest tests/interop/test_watching.py

It needs pytest, tensorboard and playwright, and Debian's chromium; CHROMIUM names another browser.
"""

import json
import math
import os
import random
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util import tensor_util

LOCKSTEP = Path(os.environ["LOCKSTEP"]).resolve()
CONFIG = """
run: {dir: run, device: cpu, precision: fp32, threads: 1}
model: {num_layers: 2, hidden_size: 32, num_attention_heads: 4}
data: {train: text.txt, seq_length: 16, split: [9, 1]}
training: {train_iters: 6, global_batch_size: 4, eval_interval: 3, eval_iters: 1}
optimizer: {lr: 0.01}
monitoring: {log_interval: 1, peak_tflops: 1}
"""
MARKUP = "<img src=x onerror=document.title='ran'><!--<script>&amp;"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(CONFIG)
    Path("text.txt").write_text("".join(f"the quick brown fox.\n{i * i % 97} lazy dogs\n" for i in range(300)))


def lockstep(*arguments):
    subprocess.run([LOCKSTEP, *arguments], check=True, timeout=60)


def lines_of(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def as_fp32(value):
    """None stands for every value that is not finite, as it does in metrics.jsonl."""
    return None if value is None or not math.isfinite(value) else struct.unpack("f", struct.pack("f", value))[0]


def assert_events_are_the_jsonls(run):
    expected = {}
    for line in lines_of(run):
        for name in line.keys() - {"step"}:
            if not isinstance(line[name], str):
                expected.setdefault(name, []).append((line["step"], as_fp32(line[name])))
    # With purging off it forgets nothing, like the programs that import event files.
    for purges in (True, False):
        reader = event_accumulator.EventAccumulator(
            f"{run}/tensorboard", size_guidance={"scalars": 0}, purge_orphaned_data=purges
        ).Reload()
        found = {tag: [(e.step, as_fp32(e.value)) for e in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}
        assert found == expected


def test_tensorboard_finds_every_value_of_the_jsonl():
    lockstep("train", "a.yaml", "training.skip_iters=2")
    assert {"valid_loss", "time/forward_ms"} <= lines_of("run")[-1].keys()
    assert lines_of("run")[1]["loss"] is None
    assert_events_are_the_jsonls("run")


def test_no_step_shows_twice_after_a_kill_that_tears_the_file():
    train = ["train", "a.yaml", "training.train_iters=100000", "training.eval_interval=1000"]
    lockstep(*train, "run.exit_interval=4")
    with subprocess.Popen([LOCKSTEP, *train, "checkpoint.save_interval=100000"], stdout=subprocess.DEVNULL) as job:
        deadline = time.monotonic() + 60
        while Path("run/metrics.jsonl").read_text().count("\n") < 20 and time.monotonic() < deadline:
            time.sleep(0.01)
        job.kill()
    newest = max(Path("run/tensorboard").iterdir())
    os.truncate(newest, newest.stat().st_size - 7)

    watching = plugin_event_accumulator.EventAccumulator("run/tensorboard").Reload()  # as an open TensorBoard does
    assert watching.Tensors("loss")[-1].step > 8
    lockstep(*train, "run.exit_interval=8", "optimizer.lr=0.1")
    assert [line["step"] for line in lines_of("run")] == list(range(1, 9))
    assert_events_are_the_jsonls("run")
    shown = [(e.step, tensor_util.make_ndarray(e.tensor_proto).item()) for e in watching.Reload().Tensors("loss")]
    assert shown == [(line["step"], as_fp32(line["loss"])) for line in lines_of("run")]


def write_monitored_run(folder, steps, spike_at):
    """Made-up metrics of every family. At `spike_at` one tensor's gradient, and the loss, leap."""
    Path(folder).mkdir()
    noise = random.Random(1).random
    parts = ("self_attn.q_proj", "mlp.down_proj")
    names = ["model.embed_tokens.weight", *(f"model.layers.{i}.{p}.weight" for i in range(12) for p in parts)]
    with open(f"{folder}/metrics.jsonl", "w") as file:
        for step in range(1, steps + 1):
            loss = 77.25 if step == spike_at else 2 + 9 / step**0.3 + noise() / 4
            if step % (steps // 500) and step != spike_at:
                file.write(f'{{"step":{step},"loss":{loss:.6f}}}\n')
                continue
            line = {"step": step, "loss": loss, "valid_loss": loss + 0.1, "valid_loss/code": loss + 0.5}
            for i, name in enumerate(names):
                size = 0.5 if step == spike_at and i == 12 else (1 + noise()) * (30 - i) / 1e4 / step**0.3
                line |= {f"stats/{name}_grad_mean": size, f"stats/{name}_grad_max": 9 * size, f"stats/{name}_max": 1}
                line |= {f"W_diff_norm/{name}": (step * (i + 1)) ** 0.5, f"{name}/input_std": 1 + noise()}
            if step == spike_at:
                line["alert"] = f"the loss spiked; first in {names[12]}; samples 40-47 {MARKUP}"
            file.write(json.dumps(line | {f"epochs/{MARKUP}": step / steps}) + "\n")
        file.write('{"step":')  # it is still running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))


@pytest.fixture
def report(browser):
    """Opens the report of some runs. The test fails if the page has an error, or asks for anything but itself."""
    page = browser.new_page(viewport={"width": 1300, "height": 1400}, offline=True)
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url.endswith("/report.html") or problems.append(request.url))

    def open_report(*runs):
        lockstep("report", *runs, "--output", "report.html")
        page.goto(Path("report.html").resolve().as_uri())
        page.wait_for_function("() => [...document.querySelectorAll('canvas')].every((canvas) => canvas.height != 150)")
        return page

    yield open_report
    page.close()
    assert problems == []


def card(page, title):
    return page.get_by_role("region", name=title, exact=True).first


def point_in(page, title, across, down):
    """At these fractions of the plotting area of a card's line chart."""
    box = card(page, title).locator(".plot").bounding_box()
    return box["x"] + 52 + across * (box["width"] - 66), box["y"] + 10 + down * (box["height"] - 30)


def hover(page, *point):
    page.mouse.move(*point)
    return page.locator("#tooltip").inner_text()


def picture(page, title):
    return card(page, title).locator("canvas").evaluate("(canvas) => canvas.toDataURL()")


def test_overlaid_runs_show_their_values_their_differences_and_what_they_lack(report):
    lockstep("train", "a.yaml")
    lockstep("train", "a.yaml", f"run.dir={MARKUP}", "optimizer.lr=0.02", "data.split=null", "training.eval_iters=null",
             "training.eval_interval=null", "run.exit_interval=4")  # fmt: skip
    page = report("run", MARKUP)

    shown = hover(page, *point_in(page, "Loss", 3 / 6, 0.5))
    assert "step 3" in shown and MARKUP in shown
    assert all(f"{lines_of(run)[2]['loss']:.5g}" in shown for run in ("run", MARKUP))
    assert "stopped\t4 of 6" in card(page, "Runs").inner_text()
    assert "optimizer.lr\t0.01\t0.02" in card(page, "Config").inner_text()
    assert "model.hidden_size" not in card(page, "Config").inner_text()
    assert "backward" in card(page, "Time of a step").inner_text()
    card(page, "Memory").locator(".bar").hover()
    assert f"{lines_of('run')[0]['memory/rank_0/weights_mb']:.4g} MiB\nweights" in page.inner_text("#tooltip")
    lacking = {"Gradients by layer": "monitoring.norms", "Drift": "monitoring.drift", "Validation loss": "data.valid"}
    for title, key in lacking.items():
        assert key in card(page, title).inner_text()
    assert page.locator("img").count() == 0 and page.title() == f"run, {MARKUP} · Lockstep"

    for control in (card(page, "Loss").get_by_text("log"), page.get_by_text("log steps"), page.get_by_label(MARKUP)):
        before = picture(page, "Loss")
        control.click()
        assert picture(page, "Loss") != before


def test_a_spike_in_a_million_steps_is_found_with_its_tensor(report):
    spike_at = 613_007
    write_monitored_run("long", 1_000_000, spike_at)
    page = report("long")
    assert Path("report.html").stat().st_size < 2e6

    shown = hover(page, *point_in(page, "Loss", spike_at / 1e6, 0.05))
    assert "step 613,007\n" in shown and "77.25" in shown and "samples 40-47" in shown
    assert MARKUP in card(page, "Alerts").inner_text() and page.locator("img").count() == 0
    assert "valid_loss/code" in card(page, "Validation loss").inner_text()
    assert "model.layers." in hover(page, *point_in(page, "Drift", 0.5, 0.5))

    card(page, "Alerts").get_by_text("613,007").click()  # which puts it in the middle of every chart
    box = card(page, "Gradients by layer").locator(".plot").bounding_box()
    left = 14 + 6 * len("embed_tokens")
    shown = hover(page, box["x"] + (left + box["width"] - 72) / 2, box["y"] + box["height"] / 2 - 8)
    assert shown.split() == ["step", "613,007", "0.5", "model.layers.5.mlp.down_proj.weight"]

    page.get_by_text("Show all steps").click()
    page.mouse.move(*point_in(page, "Loss", 0.1, 0.5))
    page.mouse.down()
    page.mouse.move(*point_in(page, "Loss", 0.2, 0.5))
    page.mouse.up()
    step = int(hover(page, *point_in(page, "Loss", 0.5, 0.5)).split()[1].replace(",", ""))
    assert abs(step - 150_000) < 3000


def test_a_run_with_nothing_or_nothing_finite_still_makes_a_page(report):
    for name, text in {"new": "", "bad": '{"step":1,"loss":null,"lr":0,"stats/w_grad_mean":null}\n'}.items():
        Path(name).mkdir()
        Path(name, "metrics.jsonl").write_text(text)
    page = report("new", "bad")
    assert "No finite loss in new, bad" in card(page, "Loss").inner_text()
    card(page, "Learning rate").get_by_text("log", exact=True).click()
    assert "step 1" in hover(page, *point_in(page, "Learning rate", 1, 0.5))
