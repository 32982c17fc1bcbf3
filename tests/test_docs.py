"""The manual's examples run as they stand, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
ONLY_IN_MAIN = 'if __name__ == "__main__":\n'
OUTCOMES = {
    "README.md": "assert model.cluster_centers_.shape == (8, 16) and model.labels_.shape == (1_000_000,)",
    "docs/python.md": (
        "assert model.cluster_sizes_.tolist() == [10_000] * 3 and (labels == model.labels_[:5]).all()"
        " and stream.cluster_sizes_.tolist() == [10_000] * 3 and len(set(zip(regions, model.labels_))) == 3"
        " and len(set(zip(segments, regions))) == 12"
    ),
    "docs/many-clusters.md": (
        "assert index.ntotal == len(X) and (found[:, 0] % 20_000 == range(100)).all()"
        " and (labels[:, 0] == model.labels_).all() and np.flatnonzero(~keep).tolist() == [*range(20_000, 20_500)]"
    ),
    "docs/sparse.md": (
        "assert set(map(tuple, np.sort(heaviest))) == {('cat', 'dog'), ('oak', 'pine')}"
        " and (dkmeans.load('topics').predict(X) == dkmeans.load('topics').predict(X.toarray())).all()"
    ),
    "docs/sizes.md": "assert abs(np.bincount(rounds.predict(new)) - 1000).max() < 300",
    "docs/choosing-k.md": "assert (found.best_k, found.structure) == (8, 'clear')",
}


def examples(page, language):
    return [code for kind, code in FENCED.findall((ROOT / page).read_text(encoding="utf-8")) if kind == language]


def prose(path):
    return FENCED.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    titles = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", OUTCOMES)
def test_the_examples_of_a_page(page, tmp_path):
    (tmp_path / "customers.csv").write_text("age,spend\n" + "".join(f"{n % 3 * 20},{n % 11}\n" for n in range(200)))
    for line in "".join(examples(page, "sh")).splitlines():
        if line.startswith("dkmeans "):
            subprocess.run([sys.executable, "-m", *shlex.split(line, comments=True)], cwd=tmp_path, check=True)
    # One example starts workers, which import the script again. They must not run the others: two would race to save.
    pieces = [*examples(page, "python"), OUTCOMES[page]]
    script = "\n".join(code if "Client(" in code else ONLY_IN_MAIN + indent(code, "    ") for code in pieces)
    (tmp_path / "example.py").write_text(script, encoding="utf-8")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES)
def test_the_links_of_a_page(page):
    here = ROOT / page
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(here)):
        target = here.parent / name if name else here
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
