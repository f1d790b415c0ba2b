/* What Cython cannot say: the CPU's vector type, forced inlining and a prefetch. */
#if defined(__GNUC__) && !defined(CYLOGIT_SCALAR)  /* the macro lets GCC test the branch that MSVC takes */
#  if defined(__AVX512F__)
#    define LANES 8
#  elif defined(__AVX2__)
#    define LANES 4
#  else
#    define LANES 2
#  endif
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
#  define splat(scalar) ((double) (scalar) - (vec) {0})
#  define prefetch(address) __builtin_prefetch(address)
#  undef CYTHON_INLINE
#  define CYTHON_INLINE inline __attribute__((always_inline, unused))
#else
#  define LANES 1
typedef double vec;
#  define splat(scalar) ((double) (scalar))
#  define prefetch(address) ((void) (address))
#endif
#define load(address) (*(const vec *) (address))
#define store(address, value) (*(vec *) (address) = (value))
