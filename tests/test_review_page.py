"""The review page in a real browser, and its server's guards."""

import http.client
import json
import re
import signal
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
import tifffile
from playwright.sync_api import expect
from support import QUICK, REAL_PLATE, cells, drawn_dish, ring_of, rows, save, start

from monai_multipath import api
from monai_multipath.apps.review.server import make_server
from monai_multipath.apps.review.workspace import Workspace
from monai_multipath.results.record import file_key

pytestmark = pytest.mark.slow

HOSTILE = "=<img src=x onerror=document.title='hacked'>.png"
expect.set_options(timeout=20_000)


@contextmanager
def serving(*arguments):
    workspace = Workspace(*arguments)
    server, listener, address = make_server(workspace)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        yield address
    finally:
        server.should_exit = True
        thread.join()
        workspace.close()


@pytest.fixture
def results(tmp_path, model):
    for seed, name in enumerate((HOSTILE, "well_2.png", "well_10.png")):
        save(tmp_path / "in" / name, cells(seed)[0])
    api.predict(tmp_path / "in", model, tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def open_page(browser):
    errors, contexts = [], []

    def opened(address, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda r: r.url.startswith((address, "data:")) or errors.append(r.url))
        page.goto(address)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not errors


def on_screen(page, x, y, size=(80, 64)):
    """Where a point of an image lies while all of it is shown."""
    expect(page.locator("#size")).to_be_enabled()
    expect(page.locator("#stage")).to_be_visible()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")  # It refits.
    box = page.locator("#stage").bounding_box()
    zoom = min(box["width"] / size[0], box["height"] / size[1])
    return box["x"] + box["width"] / 2 + (x - size[0] / 2) * zoom, box["y"] + box["height"] / 2 + (
        y - size[1] / 2
    ) * zoom


def drag(page, *points, size=(80, 64)):
    page.mouse.move(*on_screen(page, *points[0], size))
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*on_screen(page, *point, size), steps=3)
    page.mouse.up()


def has_count(page, count):
    expect(page.locator("#count")).to_have_text(str(count))


def test_every_tool_by_mouse_with_a_second_tab(results, open_page):
    with serving(results) as address:
        page, other = open_page(address), open_page(address)
        expect(page.locator("#rows span")).to_have_text([HOSTILE, "well_2.png", "well_10.png"])
        page.mouse.click(*on_screen(page, 13, 13))
        has_count(page, 5)
        has_count(other, 5)
        other.mouse.click(*on_screen(other, 40, 58))
        has_count(page, 6)
        for tool, points, count in (
            ("split", [(39, 5), (39, 22)], 7),
            ("merge", [(34, 13), (44, 13)], 6),
            ("draw", [(2, 54), (12, 54), (12, 62), (2, 62)], 7),
            ("exclude", [(2, 28), (78, 28), (78, 50), (2, 50)], 4),
        ):
            page.click(f"[data-tool={tool}]")
            drag(page, *points)
            has_count(page, count)
        page.keyboard.press("Control+z")
        has_count(page, 7)
        page.locator("#confidence").fill("1")
        has_count(page, 3)
        page.click("#filter-all")
        expect(other.locator("#rows b")).to_have_text(["3", "0", "0"])
        page.click("#undo")
        page.click("#done")
        expect(page.locator("#name")).to_have_text("well_2.png")
        with page.expect_download() as download:
            page.click("[data-file='report.html']")
        assert "3 objects, by a person, on the photo; the model counted 6" in download.value.path().read_text()
        assert page.title() != "hacked"
    assert [(row["count"], bool(row["reviewed"])) for row in rows(results / "counts.csv")] == [
        ("3", True), ("6", False), ("6", False),
    ]  # fmt: skip


def test_touch_and_keyboard_on_a_phone(results, open_page):
    with serving(results) as address:
        page = open_page(address, viewport={"width": 390, "height": 800}, has_touch=True)
        on_screen(page, 0, 0)
        stage = page.locator("#stage").bounding_box()
        assert stage["y"] + stage["height"] < 800
        page.touchscreen.tap(*on_screen(page, 13, 13))
        has_count(page, 5)
        (x, y), zoom = on_screen(page, 39, 32), int(page.inner_text("#fit")[:-1])
        touch = page.context.new_cdp_session(page)
        for kind, spread in (("touchStart", 30), ("touchMove", 45), ("touchMove", 60), ("touchEnd", 0)):
            points = [{"x": x + side * spread, "y": y, "id": side + 1} for side in (-1, 1) if spread]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function(f"() => Math.abs(parseInt(document.getElementById('fit').textContent) - {2 * zoom}) < 9")
        for key in ("0", *["Shift+ArrowDown"] * 4, "Enter"):
            page.keyboard.press(key)
        has_count(page, 4)
        page.keyboard.press("PageDown")
        expect(page.locator("#name")).to_have_text("well_2.png")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_from_dropped_photos_to_cfu_per_ml(tmp_path, open_page):
    (tmp_path / "bad.jpg").write_text("no photo")
    with serving(tmp_path / "new") as address:
        page = open_page(address)
        expect(page.get_by_label("Colonies on a plate")).to_be_checked()
        page.set_input_files("#files", [REAL_PLATE, tmp_path / "bad.jpg"])
        expect(page.locator("#problems")).to_contain_text("Cannot read bad.jpg")
        expect(page.locator("#count")).to_have_text(re.compile(r"^2\d$"))
        count, size = int(page.inner_text("#count")), api.segment(str(REAL_PLATE), "colonies").labels.shape[::-1]
        page.click("[data-tool=rim]")
        drag(page, (0.95 * size[0], size[1] / 2), (0.88 * size[0], size[1] / 2), size=size)
        expect(page.locator("#undo")).to_have_attribute("title", "Undo: rim")
        page.click("#undo")
        has_count(page, count)
        page.click("[data-tab=samples]")
        for name, text in (("sample", "<b>milk"), ("volume", "100 µL"), ("dilution", "1000")):
            page.fill(f"[name={name}]", text)
        page.keyboard.press("Tab")
        expect(page.locator("#plates")).to_contain_text("ambiguous")
        page.fill("[name=dilution]", "1:1000")
        page.keyboard.press("Tab")
        expect(page.locator("#results")).to_contain_text(f"<b>milk{count / 10:.1f}e5")
        page.fill("[name=count]", "12")
        page.select_option("#rule", "bam")
        expect(page.locator("#results")).to_contain_text("less than 2.5e5")
        (tmp_path / "s.csv").write_text("image;sample;dilution;volume\nplate;water;1;1\n")
        page.set_input_files("#files", tmp_path / "s.csv")
        expect(page.locator("#results")).to_contain_text("water")
    assert [path.name for path in (tmp_path / "new/images").iterdir()] == ["plate.jpg"]
    assert rows(tmp_path / "new/samples.csv")[0]["rule"].startswith("FDA BAM")


def test_doubtful_objects_are_shown_one_by_one(tmp_path, model, open_page):
    # The cells fade from the top of the image to nothing at its bottom, so the model is unsure of some in between.
    image, labels = cells(shape=(780, 780))
    fading = image - 150 * (labels > 0) * (labels / labels.max())
    api.predict(save(tmp_path / "fading.png", fading.clip(0).astype(np.uint8)), model, tmp_path / "out")
    before = {(row["x"], row["y"]): float(row["confidence"]) for row in rows(tmp_path / "out/objects.csv")}
    with serving(tmp_path / "out") as address:
        page = open_page(address)
        expect(page.locator("#doubts")).to_be_visible()
        doubtful = int(re.search(r"\d+", page.inner_text("#doubt-text"))[0])
        assert 2 <= doubtful < len(before) / 2
        page.click("#next-doubt")
        page.click("#keep")
        for left in range(doubtful - 1, 0, -1):
            expect(page.locator("#doubt-text")).to_contain_text(f"? {left} to go")
            page.keyboard.press("x")
        expect(page.locator("#doubts")).to_be_hidden()
        has_count(page, len(before) - doubtful + 1)
        page.click("#done")
        expect(page.locator("#done-text")).to_be_visible()
    after = {(row["x"], row["y"]): float(row["confidence"]) for row in rows(tmp_path / "out/objects.csv")}
    changed = {key for key in before if after.get(key) != before[key]}
    assert changed == set(sorted(before, key=before.get)[:doubtful])
    assert [after[key] for key in changed if key in after] == [1]


def test_learning_from_two_images_gives_no_verdict_and_a_model_to_try(results, open_page):
    with serving(results) as address:
        page = open_page(address)
        for name in (HOSTILE, "well_2.png"):
            expect(page.locator("#name")).to_have_text(name)
            page.click("#done")
        page.click("[data-tab=learn]")
        page.fill("#minutes", "0.1")
        page.click("#start-learning")
        expect(page.locator("#learning")).to_be_visible()
        expect(page.locator("#learned")).to_contain_text("too few to tell", timeout=200_000)
        page.click("#learned button")
        expect(page.locator("#learned")).to_contain_text("It is in use.")


def test_a_fine_tuned_model_is_offered_only_if_it_beats_its_parent(data, results, model, open_page):
    # Shrinking the cells to 2 px ruins the model, and the next fine-tuning mends it by restoring their size.
    parent = model
    for name, scale in (("ruined", 0.2), ("mended", 1)):
        options = {"scale": scale, "validation_images": ["0", "1", "2"], "tune": False, **QUICK}
        parent = api.train(data, results / "models" / name, from_model=parent, **options)
    with serving(results) as address:
        page = open_page(address)
        page.click("[data-tab=learn]")
        verdicts = page.locator("#learned li")
        expect(verdicts).to_have_text([re.compile("^mended .* is better"), re.compile("^ruined .* is no better")])
        assert [verdict.locator("button").count() for verdict in verdicts.all()] == [1, 0]
        assert "mended" in page.inner_text("#other-model") and "ruined" not in page.inner_text("#other-model")


def test_regions_are_chosen_drawn_and_used_for_all_images(results, open_page):
    with serving(results) as address:
        page = open_page(address)
        counts = page.locator("#regions td:nth-child(2)")
        page.click("[data-tool=divide]")
        page.select_option("#division", "sectors")
        expect(counts).to_have_count(2)
        page.mouse.click(*on_screen(page, 78, 32))
        expect(counts).to_have_text(["3", "3"])
        page.select_option("#division", "drawn")
        expect(page.locator("#hint")).to_contain_text("Drag round a region")
        drag(page, (2, 2), (52, 2), (52, 26), (2, 26))
        expect(counts).to_have_text(["2"])
        page.click("#divide-all")
        expect(page.locator("#rows b")).to_have_text(["2"] * 3)


def test_a_film_of_four_channels_from_the_drop_to_a_threshold(tmp_path, model, open_page):
    image, labels = cells()
    frame = np.stack([np.where(labels == 1, 200, 20), image, 0 * image, 0 * image]).astype(np.uint8)
    tifffile.imwrite(tmp_path / "f.tif", np.stack([frame] * 2), imagej=True, metadata={"axes": "TCYX"})
    with serving(tmp_path / "new", (model,)) as address:
        page = open_page(address)
        page.get_by_label("run", exact=True).check()
        page.set_input_files("#files", tmp_path / "f.tif")
        expect(page.locator("#problems")).to_contain_text("it has 4 channels")
        page.click("[data-tab=again]")
        page.locator("#channel-pictures button").nth(1).click()
        page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
        page.click("#count-again")
        page.click("[data-tab=images]")
        expect(page.locator("#rows b")).to_have_text(["6", "6"])
        expect(page.locator("#problems")).to_be_hidden()
        expect(page.locator("#growth")).to_contain_text("2 frames")
        page.select_option("#channel", "1")
        expect(page.locator("#share")).to_have_text("1 of 6 (17%)")
        page.fill("#threshold", "10")
        page.click("#threshold-all")
        expect(page.locator("#undo")).to_have_attribute("title", "Undo: threshold on all images")
    assert [row["positive_share_1"] for row in rows(tmp_path / "new/counts.csv")] == ["1", "1"]


def test_colours_are_named_and_dishes_removed_and_added(tmp_path, open_page):
    dish = drawn_dish([(0, -0.5, (235, 230, 215)), (0, 0.5, (50, 90, 160))], agar=(150, 135, 90))
    api.count(save(tmp_path / "scan.png", np.hstack([dish, dish])), tmp_path / "out")
    with serving(tmp_path / "out") as address:
        page, size = open_page(address), (800, 400)
        groups = page.locator("#groups span:visible")
        expect(groups).to_have_text(["2 blue", "2 white"])
        page.click("[data-tool=name]")
        for name, x in (("lacZ", 290), ("insert", 110)):
            page.fill("#colour", name)
            page.mouse.click(*on_screen(page, x, 200, size))
            expect(page.locator("#groups")).to_contain_text(f"1 {name.lower()}")
        page.click("#sort")
        expect(groups).to_have_text(["2 insert", "2 lacz"])
        page.click("[data-tool=divide]")
        page.mouse.click(*on_screen(page, 600, 200, size))
        page.select_option("#division", "sectors")
        expect(page.locator("#regions td:nth-child(1)")).to_have_text(
            [re.compile(f"^{n}") for n in ("1", "2-1", "2-2")]
        )
        page.click("#undo")
        expect(page.locator("#regions td:nth-child(1)")).to_have_count(2)
        page.click("[data-tool=rim]")
        page.mouse.click(*on_screen(page, 600, 200, size))
        has_count(page, 2)
        drag(page, (600, 200), (780, 200), size=size)
        expect(page.locator("#regions td:nth-child(2)")).to_have_text(["2", "2"])


def test_typing_is_never_disturbed_and_survives_a_reload(tmp_path, open_page):
    api.count(save(tmp_path / "b.png", drawn_dish(ring_of(5))), tmp_path / "out")
    with serving(tmp_path / "out") as address:
        page, other = open_page(address), open_page(address)
        page.click("[data-tab=samples]")
        for name, text in (("sample", "milk"), ("dilution", "1"), ("volume", "0.1")):
            page.fill(f"[name={name}]", text)
        other.set_input_files(
            "#files", [save(tmp_path / f"{n}.png", drawn_dish(ring_of(k))) for n, k in (("a", 3), ("c", 4))]
        )
        expect(page.locator("#plates td:nth-child(2)")).to_have_text([re.compile(f"^{count}") for count in (3, 5, 4)])
        page.keyboard.type("5 mL\n")
        expect(page.locator("#results")).to_contain_text("5 in 0.15 mL")
        page.get_by_label("sample of c.png").fill("half a line")
        page.reload()
        page.click("[data-tab=samples]")
        expect(page.get_by_label("sample of c.png")).to_have_value("half a line")
        page.click("#undo-samples")
        expect(page.get_by_label("volume of b.png")).to_have_value("")
        page.click("[data-tab=images]")
        page.select_option("#order", "most")
        expect(page.locator("#rows b")).to_have_text(["5", "4", "3"])
        page.click("#rows button:has-text('c.png')")
        page.click("#discard")
        expect(page.locator("#rows b")).to_have_text(["5", "3"])
        page.click("#left-out summary")
        page.click("#left-out button")
        expect(page.locator("#rows b")).to_have_text(["5", "4", "3"])


def test_a_stack_is_stepped_through_and_corrected(tmp_path, model, open_page):
    tifffile.imwrite(tmp_path / "z.tif", np.stack([cells()[0]] * 4), imagej=True, metadata={"axes": "ZYX"})
    api.predict(tmp_path / "z.tif", model, tmp_path / "out")
    with serving(tmp_path / "out") as address:
        page = open_page(address)
        expect(page.locator("#slice-text")).to_have_text("1 of 4")
        page.keyboard.press("Enter")
        page.mouse.click(*on_screen(page, 13, 13))
        has_count(page, 5)
        page.locator("#slice").fill("2")
        expect(page.locator("#slice-text")).to_have_text("3 of 4")
        page.click("[data-tool=split]")
        page.mouse.click(*on_screen(page, 39, 13))
        has_count(page, 6)
        page.click("[data-tool=merge]")
        page.mouse.click(*on_screen(page, 39, 13))
        page.keyboard.press(",")
        expect(page.locator("#slice-text")).to_have_text("2 of 4")
        page.mouse.click(*on_screen(page, 39, 13))
        has_count(page, 5)
    assert [row["action"] for row in rows(tmp_path / "out/corrections.csv")] == ["remove", "split", "merge"]


def ask(address, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request(method, path if path.startswith("/") else urlsplit(address).path + path, body, headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_the_server_answers_only_its_own_page(results, tmp_path):
    folder = f"api/{file_key(str(results))}"
    with serving(results) as address:
        assert ask(address, folder)[0] == 200 and urlsplit(address).hostname == "127.0.0.1"
        for path, headers in (
            ("/", {}),
            (f"/wrong/{folder}", {}),
            (folder, {"Host": "a.test"}),
            (folder, {"Origin": "null"}),
        ):
            assert ask(address, path, **headers)[0] == 403
        (results / "objects.csv").unlink()
        (results / "objects.csv").symlink_to(tmp_path / "in/well_2.png")
        outside = ("..%2Fserver.py", f"{folder}/files/..%2Fin%2Fwell_2.png", f"{folder}/files/objects.csv", "api/other")
        assert all(ask(address, path)[0] in (400, 404) for path in outside)
        save(tmp_path / "in/well_2.png", cells(9)[0])
        assert ask(address, f"{folder}/images/{file_key('well_2.png')}/photo?side=50") == (204, b"")
        assert ask(address, f"{folder}/changes", "POST", '{"action": "add", "points": [[NaN, 1]]}')[0] == 400
        assert b"not one of" in ask(address, f"{folder}/uploads?name=a.png&model={tmp_path}", "PUT", b"a")[1]


def test_uploads_are_limited_and_replace_nothing(results, tmp_path):
    uploads = f"api/{file_key(str(results))}/uploads?model=nuclei&name="
    first, second = ((tmp_path / f"in/well_{number}.png").read_bytes() for number in (2, 10))
    with serving(results) as address:
        assert ask(address, f"{uploads}a.png", "PUT", **{"Content-Length": str(10**9)})[0] == 413
        for name, content in (("a.py", first), ("a.png", first[:99]), ("a.png", b""), ("a.csv", first)):
            status, answer = ask(address, uploads + name, "PUT", content)
            assert status == 400 and name in json.loads(answer)["error"] and b".upload" not in answer
        for name, content in (("a.png", first), ("a.png", first), ("a.png", second), ("..%2F..%2Fb.png", first)):
            assert ask(address, uploads + name, "PUT", content)[0] == 200
    assert sorted(path.name for path in (results / "images").iterdir()) == ["_._.._b.png", "a (2).png", "a.png"]
    assert not list(results.glob(".upload*"))


def test_the_command_offers_earlier_results_and_keeps_a_change_when_it_is_killed(results, tmp_path, open_page):
    for stop, x in ((signal.SIGKILL, 13), (signal.SIGINT, 39)):
        process = start("-m", "monai_multipath.cli", "review", "--no-browser", cwd=tmp_path)
        page = open_page(process.stdout.readline().split()[-1])
        page.click("#earlier button")
        with page.expect_response("**/changes?*"):
            page.mouse.click(*on_screen(page, x, 13))
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[0]
        expect(page.locator("#problems")).to_contain_text("The program has stopped")
    assert rows(results / "counts.csv")[0]["count"] == "4" and not (tmp_path / "results").exists()
