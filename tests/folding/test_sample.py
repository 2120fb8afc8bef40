"""The sample in the manual is what a fold really writes."""

from pathlib import Path

from bili_mitm.folding import planner, summaries
from tests.folding.story import Story

PATH = "/work/shop/invoice.py"
CODE = '''def invoice_total(rows):
    """The sum that the customer pays."""
    total = sum(row.amount_due for row in rows)

    return total'''
DIGEST = """Findings: `invoice_total` never rounded, so 10.004 reached the customer.
Decisions: the user chose to round only the sum, half to even, to match the ledger.
Done: committed as 3fa9c21; 42 tests pass.
Open: credit notes are not checked yet."""


def test_the_manual_shows_a_whole_fold():
    story = Story("The invoice test fails. Why?")
    story.run("pytest -q", "F....\nFAILED test_invoice.py::test_rounding - assert 10.004 == 10.0", error=True)
    story.call("Read", CODE, saying="Let me open the module.", file_path=PATH)
    story.answer(
        "It fails because `invoice_total` never rounds its sum. I read the whole module.\n\nShould I round each row?",
        then="Only the sum, half to even.",
    )
    story.call("Edit", file_path=PATH, old_string="return total", new_string="return total.quantize(CENT)")
    story.run("pytest -q -x", ".....\n42 passed in 1.31s")
    story.run("git commit -am 'Round the sum'", "[main 3fa9c21] Round the sum\n 1 file changed")
    story.call("Read", "plain words\n" * 3000, file_path="/work/shop/notes")
    story.answer("The sum is now rounded half to even, and all tests pass.", then="Check the credit notes too.")
    request = summaries.request(story.shape, story.budget)
    story.layout = summaries.answered(story.layout, request, DIGEST)
    story.work()

    story.layout = planner.fold_to(story.shape, story.shape.request, story.budget, story.context()).layout

    assert story.folded in (Path(__file__).parents[2] / "docs/folding.md").read_text()
