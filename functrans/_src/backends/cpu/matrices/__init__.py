"""Matrix products, solves and factorisations: in tiles of our own, or by BLAS and LAPACK."""
