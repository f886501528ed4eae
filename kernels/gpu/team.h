/* Where a thread stands in a reduction: see gpu_reduce_args. */

typedef struct {
    uint64_t column;
    uint32_t split, member;
    uint32_t gap; /* In threads, from one member to the next. */
} team_place;

DEVICE team_place place_in_team(PARAM const gpu_reduce_args *args) {
    const uint32_t n_teams = GPU_THREADS / args->team_size;
    const uint32_t team = args->team_adjacent ? THREAD / args->team_size : THREAD & (n_teams - 1);
    team_place me;
    me.split = BLOCK / args->blocks_per_split;
    me.column = (uint64_t)(BLOCK - me.split * args->blocks_per_split) * n_teams + team;
    me.member = args->team_adjacent ? THREAD & (args->team_size - 1) : THREAD / n_teams;
    me.gap = args->team_adjacent ? 1 : n_teams;
    return me;
}
