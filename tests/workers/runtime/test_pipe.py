import os

from hypothesis import given
from hypothesis import strategies as st

from workers.runtime import frames, pipe


@given(
    st.lists(st.binary(max_size=40) | st.text(max_size=20).map(lambda text: text * 200), max_size=3), st.integers(1, 50)
)
def test_output_and_frames_come_back_in_order_however_the_pipe_is_read(sent, read_size):
    readable, writable = os.pipe()
    mark = pipe.new_mark()
    writer, reader = pipe.Writer(writable, mark), pipe.Reader(mark)
    expected = [b""]
    for item in [*sent, "last"]:
        if isinstance(item, bytes):
            writer.write(item)
            expected[-1] += item
        else:
            writer.send(frames.RawStep(item))
            expected += [frames.RawStep(item), b""]
    os.close(writable)

    received = [b""]
    while data := os.read(readable, read_size):
        for value in reader.feed(data):
            if isinstance(value, bytes):
                received[-1] += value
            else:
                received += [value, b""]
    os.close(readable)
    assert received == expected


def test_output_may_come_between_the_parts_of_a_long_frame():
    written, mark = [], pipe.new_mark()
    writer = pipe.Writer(-1, mark)
    writer.write = written.append
    call = frames.Call(run_id=7, call_id=1, request=b"x" * 2 * pipe.PAYLOAD_SIZE)
    writer.send(call)
    writer.send_output(7, "load", b"from a forked process")
    written.insert(1, written.pop())

    received = list(pipe.Reader(mark).feed(b"".join(written)))

    assert received == [frames.Output(7, "load", b"from a forked process"), call]
    assert [type(frame) for frame in received] == [frames.Output, frames.Call]
