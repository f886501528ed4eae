#include "daemon/base/table.h"

#include "daemon/base/bookkeeping.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    PAGE_BUCKETS = 64,
    MOST_UNHASHED = 4, /* A table gets buckets when it has more entries than this. */
    /* A table that empties keeps this many buckets until its last entry goes, since a pipeline soon fills it again. */
    KEPT_BUCKETS = 1024,
    MOST_BUCKETS_PER_ENTRY = 8,
};

static inline uint64_t number_of(const void *key) {
    uint64_t number;
    memcpy(&number, key, sizeof number);
    return number;
}

/* Most keys are consecutive numbers, which are dealt to consecutive buckets to keep every chain short. Only the higher
 * bits are mixed. */
static inline uint32_t hash(const void *key, size_t key_bytes) {
    if (key_bytes != sizeof(uint64_t))
        return (uint32_t)XXH3_64bits(key, key_bytes);
    const uint64_t number = number_of(key);
    const __uint128_t product = (__uint128_t)(number >> 8 ^ number >> 40) * UINT64_C(0x9e3779b97f4a7c15);
    return (uint32_t)(product >> 64 ^ product >> 32) + (uint8_t)number;
}

unsigned table_hash(const void *key, size_t key_bytes) { return hash(key, key_bytes); }

/* ---- Buckets. Until a bucket exists, its entries are in the one whose number lacks its highest bit ---- */

static inline table_entry **bucket_of(const table *t, uint32_t hash_value) {
    const uint32_t i = hash_value & t->mask >> ((hash_value & t->mask) >= t->n_buckets);
    return &t->pages[i / PAGE_BUCKETS][i % PAGE_BUCKETS];
}

static inline void enter_bucket(const table *t, table_entry *entry) {
    table_entry **bucket = bucket_of(t, entry->hash);
    entry->next_in_bucket = *bucket;
    *bucket = entry;
}

/* Moves each entry of a page to the bucket that it belongs in now. */
static void deal_page(const table *t, table_entry **page) {
    for (table_entry **bucket = page; bucket < page + PAGE_BUCKETS; bucket++) {
        table_entry *entry = *bucket;
        *bucket = NULL;
        for (table_entry *next; entry; entry = next) {
            next = entry->next_in_bucket;
            enter_bucket(t, entry);
        }
    }
}

static bool set_mask(table *t, uint32_t mask) {
    table_entry ***pages = bookkeeping_realloc(t->pages, (mask / PAGE_BUCKETS + 1) * sizeof *pages);
    if (!pages)
        return false;
    t->pages = pages;
    t->mask = mask;
    return true;
}

static void add_page(table *t) {
    table_entry **page = bookkeeping_calloc(PAGE_BUCKETS, sizeof *page);
    const bool needs_wider_mask = !t->pages || t->n_buckets > t->mask;
    if (!page || (needs_wider_mask && !set_mask(t, t->mask << 1 | (PAGE_BUCKETS - 1)))) {
        bookkeeping_free(page);
        return;
    }
    const uint32_t first = t->n_buckets;
    t->pages[first / PAGE_BUCKETS] = page;
    t->n_buckets += PAGE_BUCKETS;
    if (first)
        deal_page(t, t->pages[(first & t->mask >> 1) / PAGE_BUCKETS]);
    else
        for (table_entry *entry = t->first; entry; entry = entry->next)
            enter_bucket(t, entry);
}

static void remove_page(table *t) {
    t->n_buckets -= PAGE_BUCKETS;
    table_entry **page = t->pages[t->n_buckets / PAGE_BUCKETS];
    deal_page(t, page);
    bookkeeping_free(page);
    if (t->n_buckets == t->mask / 2 + 1 && !set_mask(t, t->mask / 2))
        t->mask /= 2; /* The list of pages only keeps its spare room. */
}

static void free_buckets(table *t) {
    for (uint32_t i = 0; i < t->n_buckets / PAGE_BUCKETS; i++)
        bookkeeping_free(t->pages[i]);
    bookkeeping_free(t->pages);
    *t = (table){0};
}

/* ---- Entries ---- */

void table_add(table *t, table_entry *entry, const void *key, size_t key_bytes) {
    *entry = (table_entry){NULL, hash(key, key_bytes), (uint32_t)key_bytes, key, t->last, NULL};
    *(t->last ? &t->last->next : &t->first) = entry;
    t->last = entry;
    if (key_bytes == sizeof(uint64_t) && number_of(key) > t->number_bound)
        t->number_bound = number_of(key);
    if (t->pages)
        enter_bucket(t, entry);
    if (2 * ++t->n_entries > t->n_buckets && t->n_entries > MOST_UNHASHED)
        add_page(t);
}

void *table_add_new(table *t, size_t struct_bytes, const void *key, size_t key_bytes) {
    table_entry *entry = bookkeeping_malloc(struct_bytes + key_bytes);
    if (entry)
        table_add(t, entry, memcpy((char *)entry + struct_bytes, key, key_bytes), key_bytes);
    return entry;
}

static inline bool has_key(const table_entry *entry, const void *key, size_t key_bytes) {
    return entry->key_bytes == key_bytes && memcmp(entry->key, key, key_bytes) == 0;
}

static inline __attribute__((always_inline)) table_entry *find(const table *t, const void *key, size_t key_bytes) {
    table_entry *entry = t->first;
    if (!t->pages) {
        while (entry && !has_key(entry, key, key_bytes))
            entry = entry->next;
        return entry;
    }
    const uint32_t hash_value = hash(key, key_bytes);
    for (entry = *bucket_of(t, hash_value); entry && !(entry->hash == hash_value && has_key(entry, key, key_bytes));)
        entry = entry->next_in_bucket;
    return entry;
}

void *table_find(const table *t, const void *key, size_t key_bytes) { return find(t, key, key_bytes); }
void *table_find_number(const table *t, uint64_t key) {
    return key > t->number_bound ? NULL : find(t, &key, sizeof key);
}

static list open_cursors = {&open_cursors, &open_cursors};

void table_cursor_open(table_cursor *cursor, const table *t) {
    cursor->next = t->first;
    list_append(&open_cursors, &cursor->link);
}

void *table_cursor_next(table_cursor *cursor) {
    table_entry *entry = cursor->next;
    if (entry)
        cursor->next = entry->next;
    return entry;
}

void table_remove(table *t, table_entry *entry) {
    for (list *node = open_cursors.next; node != &open_cursors; node = node->next)
        if (container_of(node, table_cursor, link)->next == entry)
            container_of(node, table_cursor, link)->next = entry->next;
    *(entry->previous ? &entry->previous->next : &t->first) = entry->next;
    *(entry->next ? &entry->next->previous : &t->last) = entry->previous;
    t->n_entries--;
    if (!t->pages)
        return;
    table_entry **link = bucket_of(t, entry->hash);
    while (*link != entry)
        link = &(*link)->next_in_bucket;
    *link = entry->next_in_bucket;
    if (t->n_entries == 0)
        free_buckets(t);
    else if (t->n_buckets > KEPT_BUCKETS && t->n_buckets > MOST_BUCKETS_PER_ENTRY * t->n_entries)
        remove_page(t);
}
