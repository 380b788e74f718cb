"""Corners in which PTX differs from C, with the results that the PTX manual gives."""

import numpy as np
import pytest
from support.simulated_cuda import (
    allocate,
    download,
    launch,
    link,
    load_kernel,
    result,
    simulated,
    use_card,
)

from pytest_gpuaccept.simulator.ptx.syntax import Unsupported
from pytest_gpuaccept.simulator.ptx.translate import translate

ONE, TINY, NAN, HUGE = "0f3F800000", "0f30800000", "0f7FC00000", "0f7F000000"
MINUS_ONE = 0xFFFFFFFF
# Each leaves 32 bits in r.
CORNERS = {
    "shl.b32 r, 1, 32;": 0,
    "shr.s32 r, -8, 40;": MINUS_ONE,
    "shr.u32 r, -8, 40;": 0,
    "div.s32 r, -2147483648, -1;": 0x80000000,
    "div.u32 r, 7, -1;": 0,
    "rem.s32 r, -7, 2;": MINUS_ONE,
    "mul.hi.s32 r, -2, 3;": MINUS_ONE,
    "mul.hi.u32 r, -2, 3;": 2,
    "mad.wide.s32 w, -2, 3, 1; mov.b64 {s, r}, w;": MINUS_ONE,
    "add.cc.u32 s, -1, 1; addc.u32 r, 5, 0;": 6,
    "sub.cc.u32 s, 0, 1; subc.u32 r, 5, 0;": 4,
    "mad.lo.cc.u32 s, -1, 1, 1; madc.hi.u32 r, -1, 4, 0;": 4,
    "bfe.s32 r, 0xF0, 4, 4;": MINUS_ONE,
    "bfe.u32 r, 0xF0, 4, 4;": 15,
    "bfi.b32 r, 0x1A, 0xFFFF, 4, 4;": 0xFFAF,
    "bfind.u32 r, 0x50;": 6,
    "bfind.shiftamt.u32 r, 0x50;": 25,
    "bfind.u32 r, 0;": MINUS_ONE,
    "brev.b32 r, 3;": 0xC0000000,
    "clz.b32 r, 0;": 32,
    "prmt.b32 r, 0x33221180, 0x77665544, 0x8741;": 0xFF774411,
    "lop3.b32 r, 0xF0, 0xCC, 0xAA, 0x96;": 0x96,
    "shf.l.wrap.b32 r, 0x80000000, 1, 33;": 3,
    "shf.r.clamp.b32 r, 1, 2, 40;": 2,
    f"add.rn.f32 r, {ONE}, {TINY};": 0x3F800000,
    f"add.rp.f32 r, {ONE}, {TINY};": 0x3F800001,
    f"sub.rz.f32 r, {ONE}, {TINY};": 0x3F7FFFFF,
    "fma.rn.f32 r, 0f3F800001, 0f3F800001, 0fBF800002;": 0x28800000,
    f"mul.ftz.f32 r, 0f00000001, {HUGE};": 0,
    f"add.sat.f32 r, {ONE}, {ONE};": 0x3F800000,
    f"min.f32 r, {NAN}, {ONE};": 0x3F800000,
    f"setp.ne.f32 p, {NAN}, {ONE}; selp.b32 r, 1, 0, p;": 0,
    f"setp.neu.f32 p, {NAN}, {ONE}; selp.b32 r, 1, 0, p;": 1,
    f"cvt.rzi.s32.f32 r, {HUGE};": 0x7FFFFFFF,
    f"cvt.rzi.s32.f32 r, {NAN};": 0,
    "cvt.rzi.u32.f32 r, 0fBF800000;": 0,
    "cvt.rni.s32.f32 r, 0f40200000;": 2,
    "cvt.rz.f32.u32 r, -1;": 0x4F7FFFFF,
    "mov.b32 s, 0x80; cvt.s32.s8 r, s;": 0xFFFFFF80,
    "cvt.rn.f16.f32 h, 0f3F801000; cvt.u32.u16 r, h;": 0x3C00,
    "cvt.rn.f16.f32 h, 0f3F803000; cvt.u32.u16 r, h;": 0x3C02,
    "cvt.rn.f16.f32 h, 0f477FF000; cvt.u32.u16 r, h;": 0x7C00,
    "mov.b16 h, 1; add.f16 h, h, h; cvt.f32.f16 r, h;": 0x34000000,
}


def entry(body):
    registers = ".reg .b16 h; .reg .b32 r, s; .reg .b64 w, at; .reg .pred p;"
    return f".entry test(.param .u64 out) {{ {registers} ld.param.u64 at, [out];\n{body} ret; }}"


@simulated()
def test_corners_give_what_the_manual_says():
    use_card()
    body = "\n".join(f"{each} st.global.u32 [at+{4 * i}], r;" for i, each in enumerate(CORNERS))
    out = allocate(4 * len(CORNERS))
    launch(load_kernel(entry(body), "test"), out)
    found = dict(zip(CORNERS, download(out, len(CORNERS), np.uint32).tolist(), strict=True))
    wrong = {each: hex(value) for each, value in found.items() if value != CORNERS[each]}
    assert not wrong


@pytest.mark.parametrize(
    "instruction",
    [
        "sad.u32 r, r, r, r",
        "add.sat.s32 r, r, r",
        "add.f16x2 r, r, r",
        "setp.eq.and.u32 p, r, s, p",
        "mov.u32 r, %gridid",
        "bar.sync 1, 64",
        "call.uni vprintf, ()",
    ],
)
def test_what_is_not_understood_is_refused_by_name(instruction):
    with pytest.raises(Unsupported) as refusal:
        translate(entry(f"{instruction};"))
    assert instruction in str(refusal.value)


@simulated()
def test_the_driver_refuses_what_cannot_be_translated():
    use_card()
    cubin = link(entry("sad.u32 r, r, r, r;"))
    assert result("cuLibraryLoadData", cubin, [], [], 0, [], [], 0) == 218


@simulated()
def test_a_warp_that_could_never_meet_is_an_error():
    use_card()
    body = "mov.u32 r, %laneid; setp.eq.u32 p, r, 0; @p bar.sync 0; @!p bar.warp.sync -1;"
    launch(load_kernel(entry(body), "test"), 0, threads=32)
    assert result("cuCtxSynchronize") == 719
