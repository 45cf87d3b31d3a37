"""The files in written/ are megatron-core's."""

import shutil

import numpy as np
import pytest

import dlstore
from dlstore import SourceError
from tests.sources.reading import read, save
from tests.sources.written.make import DOCUMENTS, HERE

WRITTEN = HERE / "megatron"
JOINED = [[token for sequence in document for token in sequence] for document in DOCUMENTS]


def copy(folder, name="a_text_document", to=None):
    folder.mkdir(exist_ok=True)
    for suffix in (".bin", ".idx"):
        shutil.copy(WRITTEN / (name + suffix), folder / ((to or name) + suffix))
    return folder


def lists(records):
    return [record.tolist() for record in records]


@pytest.mark.parametrize("named", ["", "a_text_document", "*.bin", "*.idx", "*"])
def test_a_record_is_a_document(tmp_path, named):
    ds = dlstore.build(copy(tmp_path / "in") / named, tmp_path / "a.dls", quiet=True)
    assert lists(ds) == JOINED and ds[0].dtype == np.uint16


def test_sequences_are_joined_with_a_note_or_kept():
    assert "--sequences" in read(WRITTEN / "a_text_document.bin").notes
    records = read(WRITTEN / "a_text_document.bin", sequences=True).records
    assert lists(record["input_ids"] for record in records) == JOINED
    assert lists(record["sequence_lengths"] for record in records) == [[3, 2], [1], [], [2, 0, 4]]


def test_multimodal_sequences_keep_their_modes():
    records = read(WRITTEN / "multimodal.idx").records
    assert lists(record["input_ids"] for record in records) == JOINED
    assert lists(record["sequence_modes"] for record in records) == [[0, 1], [0], [], [0, 1, 2]]
    with pytest.raises(SourceError, match=r"only one of .* is multimodal"):
        read(WRITTEN / "wide_text_document.idx", WRITTEN / "multimodal.idx")


def test_sequences_in_no_document_are_not_lost():
    found = read(WRITTEN / "unended.idx")
    assert lists(found.records) == [sequence for document in DOCUMENTS for sequence in document]
    assert "6 sequences in no document" in found.notes


def test_a_folder_of_pairs_in_shards(tmp_path):
    folder = copy(copy(tmp_path / "in", to="train_10"), "unended", "train_2")
    copy(folder, to="valid")
    save(folder / "train_2_indexmap_doc_idx.npy", b"a cache")
    with pytest.raises(SourceError, match="mixes splits"):
        read(folder)
    for shard in range(2):
        dlstore.build(folder, tmp_path / "out", split="train", shard=(shard, 2), quiet=True)
    assert lists(dlstore.ArenaDataset(tmp_path / "out"))[5:] == [[9, 10, 11, 12], *JOINED]


def test_types_that_differ_need_a_choice(tmp_path):
    folder = copy(copy(tmp_path), "wide_text_document")
    with pytest.raises(SourceError, match=r"uint16 but .* int32.*--dtype"):
        read(folder)
    records = read(folder, dtype="uint16").records
    assert lists(records) == 2 * JOINED and {record.dtype.name for record in records} == {"uint16"}
    assert "at [3]: int16 cannot hold 65000" in read(folder, dtype="int16").bad[0].cause


def test_raw_leaves_out_the_index_and_heeds_its_type(tmp_path):
    folder = copy(tmp_path, "wide_text_document")
    for paths in ([folder], sorted(folder.iterdir())):
        assert lists(read(*paths, format="raw").records) == [np.concatenate(JOINED).tolist()]
    with pytest.raises(SourceError, match="holds int32"):
        read(folder, format="raw", dtype="uint16")


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_a_file_that_is_cut_anywhere_or_missing_is_refused(tmp_path, suffix):
    path = copy(tmp_path) / f"a_text_document{suffix}"
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(SourceError, match=f"{path.name}.* cut short"):
            read(tmp_path)
    path.unlink()
    with pytest.raises(SourceError, match=f"has no {path.name}"):
        read(tmp_path, format="megatron")


def test_damage_to_any_byte_of_the_index_is_refused(tmp_path):
    path = copy(tmp_path) / "a_text_document.idx"
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
        with pytest.raises(SourceError, match=r"a_text_document\.idx.*damaged"):
            read(tmp_path)
