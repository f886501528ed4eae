#include "tests/faults/shim/rebind.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): the dynamic section holds addresses as numbers. */

static Elf64_Xword dynamic_entry(const struct link_map *object, Elf64_Sxword tag) {
    const Elf64_Dyn *entry = object->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static void rebind_table(const struct link_map *object, Elf64_Sxword table_tag, Elf64_Sxword size_tag,
                         void *(*choose)(const char *symbol)) {
    const Elf64_Rela *table = (void *)dynamic_entry(object, table_tag);
    const Elf64_Sym *symbols = (void *)dynamic_entry(object, DT_SYMTAB);
    const char *names = (void *)dynamic_entry(object, DT_STRTAB);
    const uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    if (!table || !symbols)
        return;
    for (size_t i = 0; i < dynamic_entry(object, size_tag) / sizeof *table; i++) {
        void *chosen = choose(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name);
        const uintptr_t place = object->l_addr + table[i].r_offset;
        if (!chosen)
            continue;
        if (mprotect((void *)(place / page_bytes * page_bytes), page_bytes, PROT_READ | PROT_WRITE) < 0)
            abort();
        *(void **)place = chosen;
    }
}

/* NOLINTEND(performance-no-int-to-ptr) */

bool rebind(const char *file, void *(*choose)(const char *symbol)) {
    void *handle = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *object;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &object) < 0)
        return false;
    rebind_table(object, DT_JMPREL, DT_PLTRELSZ, choose);
    rebind_table(object, DT_RELA, DT_RELASZ, choose);
    return true;
}
