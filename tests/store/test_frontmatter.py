import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from keepfs.store import frontmatter

VALUES = st.from_regex(
    r'[a-z]{1,4}|\d{1,3}(\.\d)?|"[a-c:#, \[\]]{0,5}"|\[("[a, ]{0,3}"|[a-c./-]{0,2}b)(, ("\]"|no))*\]', fullmatch=True
)


@given(st.dictionaries(st.sampled_from(["id", "kind", "tags", "ref"]), VALUES.filter(lambda v: v != "null")))
@pytest.mark.slow
def test_the_quick_reader_agrees_with_a_yaml_library(fields):
    head = "".join(f"{key}: {value}\n" for key, value in fields.items())
    assert frontmatter.parse(f"---\n{head}---\nbody") == (yaml.load(head, yaml.BaseLoader) or {}, "body")


@given(st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(["no", "Null", "1e5", "0x1f", "y"]))
def test_other_yaml_readers_see_the_same_strings(text):
    head = frontmatter.render({"ref": text, "tags": [text]}, "body").removeprefix("---\n").removesuffix("---\nbody\n")
    assert yaml.safe_load(head) == {"ref": text, "tags": [text]}
