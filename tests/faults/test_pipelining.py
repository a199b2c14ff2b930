from puppet import KIB, MIB, Lane, wait_until

PIECE = 32 * KIB


def test_scattered_pieces_on_a_path_with_delay_stay_pipelined(stage, relay, op):
    b = stage.local("b", advertise=relay.address)
    relay.open(b.port, delay_s=0.001)
    lane = Lane.between(stage.local("a", idle_timeout="never"), b, 27_648 * PIECE)
    transfer = lane.prepare(op).post(PIECE)
    wait_until(lambda: transfer.placed_bytes() > 32 * MIB, "the transfer is under way")
    # An engine that waited a round trip for each piece, or for each chunk, would stop far short.
    relay.hold_answers()
    wait_until(
        lambda: relay.bytes_taken - transfer.placed_bytes() >= 128 * PIECE,
        "many pieces are in flight at once",
    )
    assert transfer.wait(0) == "pending"
    relay.release()
    lane.finish()
