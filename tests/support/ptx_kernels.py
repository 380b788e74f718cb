"""The small kernels with which the stand-in driver is tested."""

from support.simulated_cuda import load_kernel

PTX = """
.entry store(.param .u64 where, .param .u64 what) {
    .reg .b64 a, v;
    ld.param.u64 a, [where]; ld.param.u64 v, [what];
    st.global.u64 [a], v;
    ret;
}
.entry store_shared(.param .u64 offset) {
    .reg .b64 a; .shared .align 8 .b8 cells[64];
    ld.param.u64 a, [offset];
    st.shared.u64 [cells], a; st.shared.u64 [a], a;
    ret;
}
.entry sleep(.param .u64 milliseconds) {
    .reg .b64 left; .reg .pred more;
    ld.param.u64 left, [milliseconds];
again:
    nanosleep.u32 1000000;
    sub.u64 left, left, 1; setp.ne.u64 more, left, 0;
    @more bra again;
    ret;
}
// Each block writes its multiprocessor, 3.0 x 5.0, and 3 x 5.
.entry multiply(.param .u64 results) {
    .reg .b64 a; .reg .b32 block, sm, whole; .reg .f32 real;
    ld.param.u64 a, [results]; mov.u32 block, %ctaid.x; mad.wide.u32 a, block, 12, a;
    mov.u32 sm, %smid; mul.f32 real, 0f40400000, 0f40A00000; mul.lo.u32 whole, 3, 5;
    st.global.u32 [a], sm; st.global.f32 [a+4], real; st.global.u32 [a+8], whole;
    ret;
}
"""


def kernel(name, architecture=80):
    return load_kernel(PTX, name, architecture)
