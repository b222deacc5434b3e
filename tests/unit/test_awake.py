"""A timeout that excludes time in which the process did not run."""

import asyncio

import pytest

from taskloom.domain.awake import awake_timeout


@pytest.mark.parametrize("seconds", [0, 0.12])
async def test_it_expires(seconds):
    with pytest.raises(TimeoutError):
        async with awake_timeout(seconds) as timeout:
            await asyncio.Future()
    assert timeout.expired()


@pytest.mark.parametrize("seconds", [None, 0.05])
async def test_it_has_no_effect_after_its_body(seconds):
    async with awake_timeout(seconds) as timeout:
        pass
    await asyncio.sleep(0.1)
    assert not timeout.expired()


def test_a_clock_jump_is_not_counted():
    class JumpingLoop(asyncio.SelectorEventLoop):
        offset = 0

        def time(self):
            return super().time() + self.offset

    async def jump_clock():
        async with awake_timeout(30) as timeout:
            asyncio.get_running_loop().offset = 3600
            await asyncio.sleep(0.01)
        return timeout.expired()

    assert asyncio.run(jump_clock(), loop_factory=JumpingLoop) is False
