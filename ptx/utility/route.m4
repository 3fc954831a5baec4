// moe_route: the sort of sort.m4 alone.
m4_include(`ptx/utility/sort.m4')m4_dnl
.visible .entry moe_route(.param .align 8 .b8 arguments[ROUTE_BYTES])
.maxntid ROUTE_MAX_THREADS
{
  .shared .align 8 .b8 counts[ROUTE_SHARED_BYTES];
  SORT_CHOICES(0, counts)
}
