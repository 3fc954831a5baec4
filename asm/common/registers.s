// Registers by name, and loops that the assembler unrolls.
//
// `vgpr name, count` and `sgpr name, count` take the next free registers, which are then v[name] or s[name].
// Those taken between `scope` and `end_scope` are free again afterwards. Names are not scoped: a macro's own must
// differ from those that its callers hold.

#define V2(first) v[first:(first)+1]
#define V4(first) v[first:(first)+3]
#define S2(first) s[first:(first)+1]
#define S4(first) s[first:(first)+3]
#define S8(first) s[first:(first)+7]
#define S16(first) s[first:(first)+15]

// The register that holds the field at a byte offset of a block loaded to `first`.
#define FIELD(first, offset) ((first)+(offset)/4)

#define UPTO_4 0, 1, 2, 3
#define UPTO_8 UPTO_4, 4, 5, 6, 7
#define UPTO_16 UPTO_8, 8, 9, 10, 11, 12, 13, 14, 15

.macro require condition, message
  .if !(\condition)
    .error "\message"
  .endif
.endm

.macro vgpr name, count=1
  .if (\count) > 1
    .set vgpr_top, (vgpr_top + 1) & ~1
  .endif
  .set \name, vgpr_top
  .set vgpr_top, vgpr_top + (\count)
  .set vgpr_peak, max(vgpr_peak, vgpr_top)
  require vgpr_top<=256, "out of vector registers at \name"
.endm

.macro sgpr name, count=1
  .if (\count) > 2
    .set sgpr_top, (sgpr_top + 3) & ~3
  .elseif (\count) > 1
    .set sgpr_top, (sgpr_top + 1) & ~1
  .endif
  .set \name, sgpr_top
  .set sgpr_top, sgpr_top + (\count)
  .set sgpr_peak, max(sgpr_peak, sgpr_top)
  require sgpr_top<=102, "out of scalar registers at \name"
.endm

.macro vgprs names:vararg
  .irp one_name, \names
    vgpr \one_name
  .endr
.endm

.macro sgprs names:vararg
  .irp one_name, \names
    sgpr \one_name
  .endr
.endm

.macro scope name
  .set vgpr_top_at_\name, vgpr_top
  .set sgpr_top_at_\name, sgpr_top
.endm

.macro end_scope name
  .set vgpr_top, vgpr_top_at_\name
  .set sgpr_top, sgpr_top_at_\name
.endm

// Calls `body index, arguments` for each index below `count`.
.macro each count, body, arguments:vararg
  require (\count)<=64, "each counts to 64 at most"
  .irp each_high, UPTO_8
    .if 8 * \each_high < (\count)
      .irp each_low, UPTO_8
        .if 8 * \each_high + \each_low < (\count)
          .ifb \arguments
            \body (8*\each_high+\each_low)
          .else
            \body (8*\each_high+\each_low), \arguments
          .endif
        .endif
      .endr
    .endif
  .endr
.endm

.macro clear first, count
  .set clear_at, \first
  .rept \count
    v_mov_b32 v[clear_at], 0
    .set clear_at, clear_at + 1
  .endr
.endm
