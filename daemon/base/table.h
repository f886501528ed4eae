/* An intrusive hash table with keys of bytes, kept in order of insertion. All zeros is an empty table.
 * A struct that starts with its `table_entry entry` is found and walked as itself.
 *
 * The table grows and shrinks by a page of buckets at a time (linear hashing), so no change takes long, however large
 * it is. A table of a few entries has no buckets, and is searched in order. */
#ifndef DAEMON_BASE_TABLE_H
#define DAEMON_BASE_TABLE_H

#include "daemon/base/list.h"

#include <stdint.h>

typedef struct table_entry {
    struct table_entry *next_in_bucket;
    uint32_t hash, key_bytes;
    const void *key;
    struct table_entry *previous, *next;
} table_entry;

typedef struct {
    table_entry *first, *last;
    size_t n_entries;
    uint64_t number_bound; /* No key of eight bytes has been greater, so a new number needs no search. */
    table_entry ***pages;  /* Of buckets. This has room for as many as `mask` allows. */
    uint32_t n_buckets;
    uint32_t mask; /* The fewest low bits that can number every bucket. */
} table;

/* The key is not in the table, and lasts as long as the entry is. Without memory for more buckets, searches slow down.
 */
void table_add(table *t, table_entry *entry, const void *key, size_t key_bytes);
/* Adds a new struct that starts with its entry, for the caller to fill in and to pass to bookkeeping_free. A copy of
 * the key lies just past those bytes. NULL if memory ran out. */
void *table_add_new(table *t, size_t struct_bytes, const void *key, size_t key_bytes);
void *table_find(const table *t, const void *key, size_t key_bytes);
/* As table_find, but quicker. */
void *table_find_number(const table *t, uint64_t key);
void table_remove(table *t, table_entry *entry);
static inline void *table_next(const table_entry *entry) { return entry->next; }
static inline size_t table_count(const table *t) { return t->n_entries; }
unsigned table_hash(const void *key, size_t key_bytes);

/* A walk during which any entry may be removed. It may miss those that are added meanwhile. For the loop thread. */
typedef struct {
    table_entry *next;
    list link;
} table_cursor;

void table_cursor_open(table_cursor *cursor, const table *t);
/* NULL at the end. */
void *table_cursor_next(table_cursor *cursor);
static inline void table_cursor_close(table_cursor *cursor) { list_remove(&cursor->link); }

/* The body may remove `item`, and no other. */
#define table_for_each(type, item, t)                                                                                  \
    for (__typeof__(type) *(item) = (void *)(t)->first, *item##_next = NULL;                                           \
         (item) && (item##_next = table_next((void *)(item)), true); (item) = item##_next)

/* For a chore, which pauses after each entry. The body may pause too, but must not leave the loop. */
#define table_for_each_in_turns(type, item, t)                                                                         \
    for (table_cursor item##_cursor, *item##_open = (table_cursor_open(&item##_cursor, (t)), &item##_cursor);          \
         item##_open; table_cursor_close(item##_open), item##_open = NULL)                                             \
        for (__typeof__(type) *(item); ((item) = table_cursor_next(item##_open)); chore_pause())

#endif
