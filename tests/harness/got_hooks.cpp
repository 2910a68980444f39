#include "harness/got_hooks.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <span>
#include <utility>

namespace harness {
namespace {

// glibc has already relocated the entries that are addresses.
std::uintptr_t get_dynamic_entry(const link_map& library, Elf64_Sxword tag) {
    for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
}

void overwrite_pointer(std::uintptr_t address, void* value) {
    const std::uintptr_t page_bytes = getpagesize();
    if (mprotect(reinterpret_cast<void*>(address & -page_bytes), page_bytes,
                 PROT_READ | PROT_WRITE) != 0)
        std::abort();
    *reinterpret_cast<void**>(address) = value;
}

}  // namespace

void redirect_import(const char* soname, std::string_view symbol, void* replacement) {
    void* handle = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    link_map* library = nullptr;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) return;
    const auto* symbols = reinterpret_cast<Elf64_Sym*>(get_dynamic_entry(*library, DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(get_dynamic_entry(*library, DT_STRTAB));
    if (!symbols || !names) std::abort();
    for (const auto& [table_tag, size_tag] :
         {std::pair(DT_RELA, DT_RELASZ), std::pair(DT_JMPREL, DT_PLTRELSZ)}) {
        const std::span relocations(
            reinterpret_cast<Elf64_Rela*>(get_dynamic_entry(*library, table_tag)),
            get_dynamic_entry(*library, size_tag) / sizeof(Elf64_Rela));
        for (const Elf64_Rela& relocation : relocations) {
            if (symbol == names + symbols[ELF64_R_SYM(relocation.r_info)].st_name)
                overwrite_pointer(library->l_addr + relocation.r_offset, replacement);
        }
    }
}

}  // namespace harness
