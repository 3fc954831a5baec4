m4_divert(-1)
// The frame: all that a product kernel does besides its main loop and the layout of its stores. A kernel's header
// includes api/frame/arguments.h. A fragment reads only the registers that it is given; its own begin with a prefix.
// `space' is the state space of an argument block, with its dot (.param, .shared), or nothing for a generic address.
m4_divert(0)m4_dnl
m4_include(`ptx/frame/arithmetic.m4')m4_dnl
m4_include(`ptx/frame/barriers.m4')m4_dnl
m4_include(`ptx/frame/reals.m4')m4_dnl
m4_include(`ptx/frame/layout.m4')m4_dnl
m4_include(`ptx/frame/find.m4')m4_dnl
m4_include(`ptx/frame/input.m4')m4_dnl
m4_include(`ptx/frame/norm.m4')m4_dnl
m4_include(`ptx/frame/quantize.m4')m4_dnl
m4_include(`ptx/frame/round.m4')m4_dnl
m4_include(`ptx/frame/expand.m4')m4_dnl
m4_include(`ptx/frame/reduce.m4')m4_dnl
m4_include(`ptx/frame/activate.m4')m4_dnl
m4_include(`ptx/frame/finish.m4')m4_dnl
