"""Templates and files that would fill the memory, or never end, are refused at once."""

import os
import threading
import time

import pytest
from helpers.synthetic_sweeps import around

from htsweep.model.errors import HtsweepError
from htsweep.sweeps.search_space import Formula
from htsweep.util.files import read_text

POINT = {"n": "100000000", "lr": "0.01"}  # large enough to be refused, and harmless if it is not


@pytest.mark.parametrize(
    "template",
    [
        "{{ ('x' * n)[0] }}",
        "{{ (n * [0])[0] }}",
        "{{ 2 ** n > 1 }}",
        "{{ 'x'|center(n) }}",
        "{{ 'x'.zfill(n) }}",
        "{{ ['x']|map('center', n)|list }}",
        "{{ '%100000000d' % 1 }}",
        "{{ '%*d' % (n, 1) }}",
        "{{ '{:>{}}'.format(1, n) }}",
        "{{ range(10**5)|join('x' * 2000) }}",
        "{{ [[0] * 10**4] * 10**3 }}",
        "{% for a in range(10**4) %}{% for b in range(10**4) %}{% endfor %}{% endfor %}",
        "{% set s = namespace(v='x') %}{% for a in range(26) %}{% set s.v = s.v ~ s.v %}{% endfor %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ],
)
def test_a_template_that_blows_up_is_refused(template):
    started = time.process_time()
    with pytest.raises(HtsweepError, match="cannot be computed"):
        Formula(template, "derived.x")(POINT)
    assert time.process_time() - started < 2


def test_ordinary_templates_may_hold_large_numbers():
    template = (
        "{{ n * 2 }} {{ '%05d_%d' % (3, n) }} {{ '{:.0e}'.format(lr) }} {{ n|round(-3) }} {{ ([64] * 2)|join(',') }}"
    )
    assert Formula(template, "derived.x")(POINT) == "200000000 00003_100000000 1e-02 100000000 64,64"


def test_a_device_is_not_read(paper):
    assert "/dev/zero is a device" in paper.sweep("s", {"--env a": around(5)}).cli(
        "table", "--baseline", "/dev/zero", status=2
    )


def test_a_pipe_is_read_up_to_the_limit(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"\xef\xbb\xbfa\r\nb\r"], daemon=True).start()
    assert read_text(pipe, limit=8) == "a\nb\n"
    threading.Thread(target=pipe.write_bytes, args=[b"123456789"], daemon=True).start()
    with pytest.raises(HtsweepError, match="over the limit"):
        read_text(pipe, limit=8)
