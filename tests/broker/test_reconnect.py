import random

from cascade_broker.reconnect import Backoff, Claim


def test_every_address_is_tried_before_any_long_wait():
    backoff = Backoff(3, random.Random(0))
    tried = {backoff.index}
    for _ in range(2):
        assert backoff.after(0, False) <= 0.2
        tried.add(backoff.index)
    assert tried == {0, 1, 2}


def test_waits_are_jittered_and_short_unless_the_login_is_refused():
    backoff = Backoff(1, random.Random(0))
    waits = [backoff.after(0, False) for _ in range(50)]
    assert len(set(waits)) == 50
    assert 2 < max(waits) <= 3
    assert backoff.after(0, True) > 30
    assert backoff.after(60, False) <= 0.4


def test_a_bad_link_is_not_taken_for_a_twin():
    claim = Claim()
    claim.begin_session()
    claim.saw(b"last boot", 0)
    for now in range(10):
        claim.saw(claim.token, now)
        claim.begin_session()
    assert (claim.duplicate(10), claim.wait(10)) == (False, 0)


def test_a_twin_is_detected_waited_for_and_forgotten():
    claim = Claim()
    for now in range(3):
        claim.begin_session()
        claim.saw(b"twin", now)
        claim.saw(claim.token, now)
    assert claim.duplicate(3)
    assert claim.wait(3) >= 15
    assert not claim.duplicate(3600)
