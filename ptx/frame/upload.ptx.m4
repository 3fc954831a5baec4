// upload_BYTES: copies a grouped call's problems, tensor maps among them, from its arguments to the workspace.
// A thread copies 16 bytes, once the preceding kernel has ended.
m4_include(`ptx/frame/frame.m4')
m4_define(`KERNEL', `
.visible .entry upload_$1(.param .align 128 .b8 arguments[EVAL(UPLOAD_BYTES + $1)])
.maxntid UPLOAD_THREADS
{
  .reg .pred spare;
  .reg .b32 piece, pieces, thread, word<4>;
  .reg .b64 from, to;
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR
  mov.u32 piece, %ctaid.x;
  mov.u32 thread, %tid.x;
  mad.lo.u32 piece, piece, UPLOAD_THREADS, thread;
  ARGUMENT(pieces, UPLOAD_PIECES)
  setp.ge.u32 spare, piece, pieces;
  @spare ret;
  mov.u64 from, arguments;
  mad.wide.u32 from, piece, 16, from;
  ld.param.v4.u32 REGS(word, 0, 4), [from + UPLOAD_BYTES];
  WIDE_ARGUMENT(to, UPLOAD_TO)
  mad.wide.u32 to, piece, 16, to;
  st.global.v4.u32 [to], REGS(word, 0, 4);
  IF(SM >= 90, `fence.proxy.tensormap::generic.release.gpu;')
  ret;
}')
UPLOAD_KERNELS(`KERNEL')
