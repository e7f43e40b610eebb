"""The table of rows, by name. Each module holds the rows of one area."""

from benchmarks.speed.rows import channels, orm, queues, sending, throughput, topics

ROWS = {
    **channels.ROWS,
    **orm.ROWS,
    **sending.ROWS,
    **topics.ROWS,
    **throughput.ROWS,
    **queues.ROWS,
}
