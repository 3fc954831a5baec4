m4_divert(-1)
// Find: which expert, and which tile of it, a number stands for.

// CLAMPED_OFFSET(row, offsets, index, experts, m): where that expert starts. One past the last is empty.
m4_define(`CLAMPED_OFFSET', `{
  .reg .b64 offset_at;
  min.u32 $1, $3, $4;
  mad.wide.u32 offset_at, $1, 4, $2;
  ld.global.s32 $1, [offset_at];
  max.s32 $1, $1, 0;
  min.s32 $1, $1, $5;
  }')

// FIND_HOLDER(lane, tile, each lane's count of tiles): the lane among whose tiles it lies; `tile' then counts from the
// first of those. The block leaves if there is none, or goes to a label that follows these.
m4_define(`FIND_HOLDER', `{
  .reg .pred holder_missing;
  .reg .b32 holder_through;
  mov.b32 holder_through, $3;
  WARP_SCAN(add.u32, holder_through)
  LANES_UP_TO($1, holder_through, $2)
  setp.eq.u32 holder_missing, $1, 32;
  @holder_missing m4_ifelse($4, `', `ret', `bra.uni $4');
  sub.u32 holder_through, holder_through, $3;
  shfl.sync.idx.b32 holder_through, holder_through, $1, 31, ALL_LANES;
  sub.u32 $2, $2, holder_through;
  }')

DEF(`EXPERTS_AT_ONCE', 4)

// FIND_EXPERT(expert, its first row, its end row, tile, offsets, experts, m, tokens in a tile): token tiles are
// numbered through the experts, an empty one having none; `tile' then counts from the expert's first. The block leaves
// if there are fewer, or goes to a label that follows these. A warp needs no other, and two rounds: among the lanes'
// runs of experts, then within a run.
m4_define(`FIND_EXPERT', `{
  m4_pushdef(`COUNT_TILES', `
  CLAMPED_OFFSET(find_start, $5, find_expert, $6, $7)
  add.u32 find_expert, find_expert, 1;
  CLAMPED_OFFSET(find_end, $5, find_expert, $6, $7)
  sub.s32 find_tiles, find_end, find_start;
  max.s32 find_tiles, find_tiles, 0;
  DIVIDE_UP(find_tiles, find_tiles, $8)')
  .reg .pred find_within;
  .reg .b32 find_lane, find_run, find_run_end, find_run_tiles, find_expert, find_start, find_end, find_tiles, find_holder;
  mov.u32 find_lane, %laneid;
  mov.b32 $1, 0;
  setp.le.u32 find_within, $6, 32;
  @find_within bra.uni find_in_run;
  DIVIDE_UP(find_run, $6, 32 * EXPERTS_AT_ONCE)
  mul.lo.u32 find_run, find_run, EXPERTS_AT_ONCE;
  mul.lo.u32 find_expert, find_lane, find_run;
  add.u32 find_run_end, find_expert, find_run;
  mov.b32 find_run_tiles, 0;
find_count:
  .pragma "nounroll";
  FOR(`FIND_AT', EXPERTS_AT_ONCE, `COUNT_TILES
  add.u32 find_run_tiles, find_run_tiles, find_tiles;')
  setp.lt.u32 find_within, find_expert, find_run_end;
  @find_within bra.uni find_count;
  FIND_HOLDER(find_holder, $4, find_run_tiles, $9)
  mul.lo.u32 $1, find_holder, find_run;
find_in_run:
  add.u32 find_expert, $1, find_lane;
  COUNT_TILES
  FIND_HOLDER(find_holder, $4, find_tiles, $9)
  add.u32 $1, $1, find_holder;
  shfl.sync.idx.b32 $2, find_start, find_holder, 31, ALL_LANES;
  shfl.sync.idx.b32 $3, find_end, find_holder, 31, ALL_LANES;
  m4_popdef(`COUNT_TILES')}')

// PLACE_IN_BANDS(token tile, column tile, number, token tiles, column tiles, token tiles in a band): a matrix's tiles
// run down a band and then across, so that blocks at work together share both operands in L2. Two more arguments save
// the divisions: 2^32 - 1 over the tiles of a band, and over the token tiles of the last.
m4_define(`PLACE_IN_BANDS', `{
  .reg .pred band_whole;
  .reg .b32 band_first, band_size, band_per_height;
  mov.b32 $1, $3;
  mul.lo.u32 band_size, $5, $6;
  TAKE_MULTIPLES(band_first, $1, band_size, $7)
  mul.lo.u32 band_first, band_first, $6;
  sub.u32 band_size, $4, band_first;
  m4_ifelse($8, `', `', `setp.gt.u32 band_whole, band_size, $6;
  selp.b32 band_per_height, m4_ifelse($9, `', `0xFFFFFFFF / $6', $9), $8, band_whole;')
  min.u32 band_size, band_size, $6;
  TAKE_MULTIPLES($2, $1, band_size, m4_ifelse($8, `', `', band_per_height))
  add.u32 $1, $1, band_first;
  }')
m4_divert(0)m4_dnl
