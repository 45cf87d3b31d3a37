"""ArrayRecord, uncompressed, with the options that its manual gives for random access."""

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import decode, encode


def build(work, records, folder):
    writer = ArrayRecordWriter(str(folder / "a.array_record"), "group_size:1,uncompressed")
    for record in records:
        writer.write(encode(work, record))
    writer.close()


settings = _stock.settings


def loader(work, folder, workers):
    def open_here():
        options = "readahead_buffer_size:0,max_parallelism:0"
        path = str(folder / "a.array_record")
        reader = ArrayRecordReader(path, options, file_reader_buffer_size=32768)
        return lambda indices: decode(work, reader.read(indices.tolist()))

    return _stock.by_batch(work, open_here, workers)
