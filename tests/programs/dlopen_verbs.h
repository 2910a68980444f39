// Force-included into transfer.c so that it calls libibverbs as NCCL does: through dlopen and
// dlvsym. $LIBRARY is the name to open; if $UNVERSIONED is set, dlsym replaces dlvsym.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "require.h"

static void* resolve_symbol(const char* name) {
    void* library = dlopen(getenv("LIBRARY"), RTLD_NOW);
    REQUIRE(library);
    REQUIRE(dlvsym(library, "ibv_fork_init", "IBVERBS_1.1"));  // not interposed by pinbell
    void* function =
        getenv("UNVERSIONED") ? dlsym(library, name) : dlvsym(library, name, "IBVERBS_1.1");
    REQUIRE(function);
    return function;
}

#define RESOLVE(function) ((__typeof__(&function))resolve_symbol(#function))

#undef ibv_reg_mr
#define ibv_alloc_pd RESOLVE(ibv_alloc_pd)
#define ibv_close_device RESOLVE(ibv_close_device)
#define ibv_create_cq RESOLVE(ibv_create_cq)
#define ibv_create_qp RESOLVE(ibv_create_qp)
#define ibv_dealloc_pd RESOLVE(ibv_dealloc_pd)
#define ibv_dereg_mr RESOLVE(ibv_dereg_mr)
#define ibv_destroy_cq RESOLVE(ibv_destroy_cq)
#define ibv_destroy_qp RESOLVE(ibv_destroy_qp)
#define ibv_free_device_list RESOLVE(ibv_free_device_list)
#define ibv_get_device_list RESOLVE(ibv_get_device_list)
#define ibv_modify_qp RESOLVE(ibv_modify_qp)
#define ibv_open_device RESOLVE(ibv_open_device)
#define ibv_reg_mr RESOLVE(ibv_reg_mr)
