from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildworld_assets.curation import editing_exclusions
from wildworld_assets.curation.editing_exclusions import add_exclusion, remove_exclusion
from wildworld_assets.curation.exclusions import Exclusion, read_exclusions
from wildworld_assets.storage import open_store

NEW = Exclusion(session="007", first_tick=5, last_tick=9, note="no: #1")
BLOCK = (
    "# top\nexclude:\n  # why\n  - session: a  # beside\n    note: é\n  - {session: b, note: '# no'}\n# end\n"
)
FILES = {
    "block": BLOCK.encode(),
    "notepad": BLOCK.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": BLOCK.replace("\n", "\r\n").encode("utf-16"),
    "bare list": b"# top\n- session: a\n  note: |\n    two\n    lines\n# end\n",
    "brackets": b"# top\nexclude: [{session: a, note: x}]  # end\n",
    "no entries": b"# top\nexclude:  # end\n",
    "key after": b"# top\nexclude:\n- {sample_id: a-0000000, note: x}\nformat: 1  # end\n",
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_adding_and_undoing_leaves_the_file_as_it_was(tmp_path, content):
    (path := tmp_path / "exclusions.yaml").write_bytes(content)
    before = read_exclusions(store := open_store(tmp_path))
    for _ in range(2):
        add_exclusion(store, NEW)
    assert read_exclusions(store) == [*before, NEW]
    remove_exclusion(store, NEW)
    assert path.read_bytes() == content


def test_removing_a_typed_entry_keeps_its_comments(tmp_path):
    (path := tmp_path / "exclusions.yaml").write_text(BLOCK)
    for entry in read_exclusions(store := open_store(tmp_path)):
        remove_exclusion(store, entry)
    assert path.read_text() == "# top\nexclude:\n  # why\n  # beside\n# end\n"


@given(note=st.text(min_size=1, max_size=20))
def test_any_note_stays_text(tmp_path_factory, note):
    store = open_store(tmp_path_factory.mktemp("note"))
    add_exclusion(store, entry := NEW.model_copy(update={"note": note}))
    add_exclusion(store, NEW)
    assert read_exclusions(store) == [entry, NEW]


def test_an_edit_that_is_saved_meanwhile_is_kept(tmp_path, monkeypatch):
    edited = editing_exclusions._edited

    def while_someone_saves(content, *arguments):
        if not content:
            (tmp_path / "exclusions.yaml").write_text(BLOCK)
        return edited(content, *arguments)

    monkeypatch.setattr(editing_exclusions, "_edited", while_someone_saves)
    add_exclusion(store := open_store(tmp_path), NEW)
    assert [entry.session for entry in read_exclusions(store)] == ["a", "b", "007"]


def test_entries_that_come_at_once_are_all_kept(tmp_path):
    store, entries = open_store(tmp_path), [Exclusion(session=f"s{n}", note="x") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda entry: add_exclusion(store, entry), entries))
    assert set(read_exclusions(store)) == set(entries)
