// Copies problems from its arguments to the workspace, for a grouped call with more than the product's own block holds.
.visible .entry sm100_upload(.param .align 128 .b8 upload[EVAL(UPLOAD_PROBLEMS + UPLOAD_CAPACITY * PROBLEM_BYTES)])
.maxntid UPLOAD_THREADS
{
  .reg .pred test;
  .reg .b64 from, to, address;
  .reg .b32 piece, pieces, word<4>;

  griddepcontrol.wait;
  griddepcontrol.launch_dependents;
  mov.u64 from, upload;
  cvta.param.u64 from, from;
  ld.param.u64 to, [upload + UPLOAD_TO];
  ld.param.u32 pieces, [upload + UPLOAD_COUNT];
  mul.lo.u32 pieces, pieces, EVAL(PROBLEM_BYTES / 16);
  mov.u32 piece, %ctaid.x;
  mov.u32 word0, %tid.x;
  mad.lo.u32 piece, piece, UPLOAD_THREADS, word0;
  setp.ge.u32 test, piece, pieces;
  @test ret;
  mad.wide.u32 address, piece, 16, from;
  ld.v4.u32 {word0, word1, word2, word3}, [address + UPLOAD_PROBLEMS];
  mad.wide.u32 address, piece, 16, to;
  st.global.v4.u32 [address], {word0, word1, word2, word3};
  fence.proxy.tensormap::generic.release.gpu;
  ret;
}
