import re

from docs.generate_rules import PAGE, page
from tf_grappler_py.passes import builtin_passes
from tf_grappler_py.rules import builtin_rules


def test_the_list_of_rules_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python docs/generate_rules.py`"


def test_each_pass_and_rule_says_what_it_does():
    assert [each.name for each in (*builtin_passes().values(), *builtin_rules()) if not each.summary] == []


def test_each_of_grapplers_arithmetic_stages_maps_to_rules_that_exist():
    differences = PAGE.with_name("differences.md").read_text(encoding="utf-8")
    stages = re.findall(r"^\| A(\d+) \|.*?\|(.*?)\|", differences, re.MULTILINE)
    assert [int(number) for number, _ in stages] == list(range(1, 33))
    known = {rule.name for rule in builtin_rules()}
    for number, cell in stages:
        names = set(re.findall(r"`(\w+)`", cell))
        assert names and names <= known, number


def test_the_table_of_passes_has_them_all():
    cells = re.findall(r"^\|(.*?)\|", PAGE.with_name("passes.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) == builtin_passes().keys()
