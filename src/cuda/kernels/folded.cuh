// Whether a term of a folded convolution is one of the original's; see bz_padded_weights.
INLINE bool is_term(int tap_y, int tap_x, u32 channel) {
    return tap_y * FOLDED_Y + channel / FOLDED_X % FOLDED_Y - FOLDED_LEAD_Y < (u32)FOLDED_SIZE_Y &&
           tap_x * FOLDED_X + channel % FOLDED_X - FOLDED_LEAD_X < (u32)FOLDED_SIZE_X;
}
