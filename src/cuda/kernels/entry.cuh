// What sorting moves. KEY is u32 or u64. Positions break ties, so no two entries of a line are equal.
struct __align__(2 * sizeof(KEY)) Entry {
    KEY position, key;
};

INLINE bool precedes(Entry a, Entry b) {
    if (sizeof(KEY) == 4) return ((u64)a.key << 32 | a.position) < ((u64)b.key << 32 | b.position);
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// How many of the sorted entries precede `entry`.
INLINE idx count_preceding(const Entry *entries, idx count, Entry entry) {
    idx low = 0;
    while (count > 0) {
        const idx half = count / 2;
        if (precedes(entries[low + half], entry)) low += half + 1, count -= half + 1;
        else count = half;
    }
    return low;
}
