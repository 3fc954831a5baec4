// Registers by name, and loops that the assembler unrolls.
//
// `vgpr name, count` and `sgpr name, count` take the next free registers, which are then v[name] or s[name].
// Those taken between `scope` and `end_scope` are free again afterwards. Taking a name that a caller holds is an error.

#define V2(first) v[first:(first)+1]
#define V4(first) v[first:(first)+3]
#define V8(first) v[first:(first)+7]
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

.set scopes_opened, 0
.set this_scope, 0

.macro forget_registers
  .irp count, vgpr_top, vgpr_peak, sgpr_top, sgpr_peak
    .set \count, 0
  .endr
  .set scope_depth, -1
  scope kernel
.endm

// A name is held while the scope that took it is open.
.macro claim name
  .ifdef depth_of_\name
    .irp level, UPTO_8
      .if \level == depth_of_\name && \level <= scope_depth
        require scope_at_\level!=scope_of_\name, "\name is already in use"
      .endif
    .endr
  .endif
  .set depth_of_\name, scope_depth
  .set scope_of_\name, this_scope
.endm

.macro vgpr name, count=1
  claim \name
  .if (\count) > 1
    .set vgpr_top, (vgpr_top + 1) & ~1
  .endif
  .set \name, vgpr_top
  .set vgpr_top, vgpr_top + (\count)
  .set vgpr_peak, max(vgpr_peak, vgpr_top)
  require vgpr_top<=256, "out of vector registers at \name"
.endm

.macro sgpr name, count=1
  claim \name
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
  .set scope_around_\name, this_scope
  .set scopes_opened, scopes_opened + 1
  .set this_scope, scopes_opened
  .set scope_depth, scope_depth + 1
  .irp level, UPTO_8
    .if \level == scope_depth
      .set scope_at_\level, this_scope
    .endif
  .endr
.endm

.macro end_scope name
  .set vgpr_top, vgpr_top_at_\name
  .set sgpr_top, sgpr_top_at_\name
  .set this_scope, scope_around_\name
  .set scope_depth, scope_depth - 1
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

.macro clear first, count, value=0
  .set clear_at, \first
  .rept \count
    v_mov_b32 v[clear_at], \value
    .set clear_at, clear_at + 1
  .endr
.endm

// Takes scalar registers for `bytes` of arguments at an offset from s[pointer], and asks for them.
.macro load_new name, pointer, offset, bytes=4
  sgpr \name, (\bytes)/4
  load_fields \name, \pointer, \offset, \bytes
.endm

.macro load_fields first, pointer, offset, bytes=4
  .if (\bytes) >= 64
    s_load_dwordx16 S16(\first), S2(\pointer), \offset
    load_fields \first+16, \pointer, \offset+64, \bytes-64
  .elseif (\bytes) >= 32
    s_load_dwordx8 S8(\first), S2(\pointer), \offset
    load_fields \first+8, \pointer, \offset+32, \bytes-32
  .elseif (\bytes) >= 16
    s_load_dwordx4 S4(\first), S2(\pointer), \offset
    load_fields \first+4, \pointer, \offset+16, \bytes-16
  .elseif (\bytes) >= 8
    s_load_dwordx2 S2(\first), S2(\pointer), \offset
    load_fields \first+2, \pointer, \offset+8, \bytes-8
  .elseif (\bytes) >= 4
    s_load_dword s[\first], S2(\pointer), \offset
  .endif
.endm

// The byte at an offset of a block loaded to `first`. Leaves SCC set unless it is 0.
.macro byte_field value, first, offset
  s_bfe_u32 s[\value], s[FIELD(\first,\offset)], (8 << 16) | (8 * ((\offset) % 4))
.endm

// Branches unless one of `bits` is set in s[options].
.macro unless_any options, bits, target
  s_and_b32 vcc_lo, s[\options], \bits
  s_cbranch_scc0 \target
.endm

// A loop: calls `body` with v[item] = first + lane, and then `stride` further on, in the lanes where that is below
// s[end]. `first` and `stride` are operands.
.macro for_each_item item, first, end, stride, body, arguments:vararg
  v_add_u32 v[\item], \first, v[lane]
.Lnext_items\@:
  v_cmp_gt_u32 vcc, s[\end], v[\item]
  s_cbranch_vccz .Lno_items\@
  s_mov_b64 exec, vcc
  \body \arguments
  s_mov_b64 exec, -1
  v_add_u32 v[\item], \stride, v[\item]
  s_branch .Lnext_items\@
.Lno_items\@:
.endm
