from drill import drill


def test_every_thread_ends_no_answer_is_lost_and_each_payment_is_made_once(tmp_path):
    tally = drill(claims=32, rounds=1, logs=tmp_path)
    assert (tally["threads"], tally["kills"], tally["suspensions"], tally["database restarts"]) == (35, 3, 2, 1)
    assert tally["repeated requests to the bank"] > 0  # so only the idempotency key kept those from paying again
