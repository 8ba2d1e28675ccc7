"""The report, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import QUICK, TINY, shapes, write_folders

import gpnas
from gpnas.cli import main

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)<!--"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    page, complaints = browser.new_page(), []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or complaints.append(request))
    yield lambda path: page.goto(path.absolute().as_uri()) and page
    assert not complaints and "NaN" not in page.inner_html("main").replace("base64", "\0").partition("\0")[0]
    page.close()


@pytest.mark.parametrize(
    ("method", "view"), [("gp", "by origin"), ("sane", "Species"), ("eosa", "Compartments"), ("morphism", "size")]
)
def test_each_method_has_its_view_and_a_click_shows_a_pipeline(search, fake, visit, method, view):
    fake.fails = staticmethod(lambda job: job.plan.id[0] in "01")
    result = search(method=method, trials=40, morphism={"controller": "learned"})
    page = visit(result.directory / "report.html")
    assert any(view in heading for heading in page.locator("h2").all_inner_texts())
    assert all(text in page.inner_text("main") for text in ("beat the parent", "the loss is not finite", "start-up"))
    assert page.locator("circle.model").count() == len(result.front) > 1
    assert result.best.expression in page.inner_text("#model")
    page.locator(f"circle[data-id='{result.front[-1].id}']").click(
        position={"x": 7, "y": 13}
    )  # another may overlap its top
    assert result.front[-1].expression in page.inner_text("#model") and page.locator(".diagram rect").count() > 1


def test_pictures_and_hostile_names(tmp_path, visit):
    images, labels = shapes()
    labels = [HOSTILE if at % 7 == 0 else label for at, label in enumerate(labels)]
    for path in write_folders(tmp_path / "data", images, labels).rglob("*.png"):
        path.rename(path.with_name(f"<b>{path.name}"))
    tree = TINY.replace("image", "sobel(clahe(image))")
    result = gpnas.train(tree, tmp_path / "data", out=tmp_path / "<i>run", progress=False, **QUICK)
    page = visit(result.directory / "report.html")
    steps, mistakes = (page.locator("section", has_text=title) for title in ("step by step", "Worst mistakes"))
    assert [text.split()[0] for text in steps.locator("figure").all_inner_texts()] == ["image", "clahe", "sobel"] * 3
    scores = result.best.validation
    assert mistakes.locator("figure").count() == round((1 - scores["accuracy"]) * scores["images"]) > 0
    for text in mistakes.locator("figure").all_inner_texts():
        assert (tmp_path / "data" / text.split("\n")[0] / text.split("\n")[-1]).exists()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert HOSTILE in page.inner_text(".matrix") and "<i>run" in page.inner_text("h1")


def test_several_runs_give_a_comparison(search, visit, tmp_path, monkeypatch, capsys):
    runs = [search(method, method=method, trials=15) for method in ("gp", "random")]
    monkeypatch.chdir(tmp_path)
    assert main(["report", "gp", "random"]) == 0 and capsys.readouterr().out == "comparison.html\n"
    page = visit(tmp_path / "comparison.html")
    assert page.locator("circle.model").count() == sum(len(run.front) for run in runs)
    page.get_by_role("button", name="random").click()
    assert runs[1].best.expression in page.inner_text("#model")
