#include "daemon/base/table.h"

#include "daemon/base/bookkeeping.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* uthash adds buckets when a chain reaches this length. Its own ten made an op among 100,000 handles 15% slower. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U

/* Most keys are consecutive numbers, which are dealt to consecutive buckets to keep every chain short. Only the higher
 * bits are mixed. */
static inline unsigned hash(const void *key, size_t key_bytes) {
    if (key_bytes != sizeof(uint64_t))
        return (unsigned)XXH3_64bits(key, key_bytes);
    uint64_t number;
    memcpy(&number, key, sizeof number);
    const __uint128_t product = (__uint128_t)(number >> 8 ^ number >> 40) * UINT64_C(0x9e3779b97f4a7c15);
    return (unsigned)(product >> 64 ^ product >> 32) + (uint8_t)number;
}

unsigned table_hash(const void *key, size_t key_bytes) { return hash(key, key_bytes); }

bool table_add(table *t, table_entry *entry, const void *key, size_t key_bytes) {
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, t->first, key, (unsigned)key_bytes, table_hash(key, key_bytes), entry);
    return entry->hh.tbl != NULL;
}

void *table_add_new(table *t, size_t struct_bytes, const void *key, size_t key_bytes) {
    table_entry *entry = bookkeeping_malloc(struct_bytes + key_bytes);
    if (!entry)
        return NULL;
    char *own_key = (char *)entry + struct_bytes;
    memcpy(own_key, key, key_bytes);
    if (table_add(t, entry, own_key, key_bytes))
        return entry;
    bookkeeping_free(entry);
    return NULL;
}

void *table_find(const table *t, const void *key, size_t key_bytes) {
    const unsigned value = table_hash(key, key_bytes);
    table_entry *found;
    HASH_FIND_BYHASHVALUE(hh, t->first, key, key_bytes, value, found);
    return found;
}

void *table_find_number(const table *t, uint64_t key) {
    table_entry *found;
    HASH_FIND_BYHASHVALUE(hh, t->first, &key, sizeof key, hash(&key, sizeof key), found);
    return found;
}

/* uthash never gives buckets back until a table is empty. This keeps an eighth of them, if it can get the memory. */
static void shrink(table *t) {
    enum { LOG2_FACTOR = 3 };
    UT_hash_table *head = t->first->hh.tbl;
    UT_hash_bucket *buckets = bookkeeping_calloc(head->num_buckets >> LOG2_FACTOR, sizeof *buckets);
    if (!buckets)
        return;
    bookkeeping_free(head->buckets);
    head->buckets = buckets;
    head->num_buckets >>= LOG2_FACTOR;
    head->log2_num_buckets -= LOG2_FACTOR;
    for (table_entry *entry = t->first; entry; entry = table_next(entry)) {
        UT_hash_bucket *bucket = &buckets[entry->hh.hashv & (head->num_buckets - 1)];
        entry->hh.hh_prev = NULL;
        entry->hh.hh_next = bucket->hh_head;
        if (bucket->hh_head)
            bucket->hh_head->hh_prev = &entry->hh;
        bucket->hh_head = &entry->hh;
        bucket->count++;
    }
}

static bool is_sparse(const UT_hash_table *head) {
    enum { FEW_BUCKETS = 4096, BUCKETS_PER_ENTRY = 64 };
    return head->num_buckets > FEW_BUCKETS && head->num_items < head->num_buckets / BUCKETS_PER_ENTRY;
}

void table_remove(table *t, table_entry *entry) {
    HASH_DELETE(hh, t->first, entry);
    if (t->first && is_sparse(t->first->hh.tbl))
        shrink(t);
}

size_t table_count(const table *t) { return HASH_COUNT(t->first); }
