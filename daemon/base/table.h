/* An intrusive hash table with keys of bytes, kept in order of insertion. All zeros is an empty table.
 * A struct that starts with its `table_entry entry` is found and walked as itself. */
#ifndef DAEMON_BASE_TABLE_H
#define DAEMON_BASE_TABLE_H

#include "daemon/base/list.h"

#define HASH_NONFATAL_OOM 1
#define uthash_malloc(size_bytes) bookkeeping_malloc(size_bytes)
#define uthash_free(block, size_bytes) bookkeeping_free(block)
#include <uthash.h>

typedef struct {
    UT_hash_handle hh;
} table_entry;

typedef struct {
    table_entry *first;
} table;

/* The key is not in the table, and lasts as long as the entry is. False if memory ran out. */
bool table_add(table *t, table_entry *entry, const void *key, size_t key_bytes);
/* Adds a new struct that starts with its entry, for the caller to fill in and to pass to bookkeeping_free. A copy of
 * the key lies just past those bytes. NULL if memory ran out. */
void *table_add_new(table *t, size_t struct_bytes, const void *key, size_t key_bytes);
void *table_find(const table *t, const void *key, size_t key_bytes);
/* As table_find, but quicker. */
void *table_find_number(const table *t, uint64_t key);
void table_remove(table *t, table_entry *entry);
static inline void *table_next(const table_entry *entry) { return entry->hh.next; }
size_t table_count(const table *t);
unsigned table_hash(const void *key, size_t key_bytes);

/* The body may remove `item`, and no other. */
#define table_for_each(type, item, t)                                                                                  \
    for (__typeof__(type) *(item) = (void *)(t)->first, *item##_next = NULL;                                           \
         (item) && (item##_next = table_next((void *)(item)), true); (item) = item##_next)

#endif
