// The headers beside this one are searched last, for a toolkit that lacks them, as pip's does.
// PyTorch's own headers include those of cuBLAS, cuSPARSE and cuSOLVER only to name these types.
#pragma once

typedef struct cublasContext* cublasHandle_t;
typedef struct cublasLtContext* cublasLtHandle_t;
typedef struct cusparseContext* cusparseHandle_t;
typedef struct cusolverDnContext* cusolverDnHandle_t;
typedef enum { CUBLAS_STATUS_SUCCESS } cublasStatus_t;
typedef enum { CUSPARSE_STATUS_SUCCESS } cusparseStatus_t;
typedef enum { CUSOLVER_STATUS_SUCCESS } cusolverStatus_t;
