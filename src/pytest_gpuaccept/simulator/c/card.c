/* What follows from a card's description. */
#include "machine.h"

#include <math.h>

/* Well above idle, and below where a healthy card settles under load. */
#define HOT_BIT_C 60

bool machine_bit_is_stuck(int gpu) {
    const struct defects *defects = &machine_card(gpu)->defects;
    return defects->stuck_bit || (defects->hot_bit && machine_sensors(gpu).core_c >= HOT_BIT_C);
}

double machine_pcie_gbps(int gpu) {
    const struct pcie *pcie = &machine_card(gpu)->pcie;
    /* A recording need not hold its link: take the commonest. */
    int gen = pcie->loaded_gen > 0 ? pcie->loaded_gen : 4;
    int width = pcie->width > 0 ? pcie->width : 16;
    /* 2.5 and 5 GT/s with 8b/10b coding; from Gen 3, 8 GT/s and doubling, with 128b/130b. */
    double lane_gbps = gen < 3 ? 0.25 * gen : ldexp(128.0 / 130, gen - 3);
    return lane_gbps * width;
}

double machine_nvlink_gbps(int gpu, int peer) {
    const struct nvlink *near = &machine_card(gpu)->nvlink, *far = &machine_card(peer)->nvlink;
    bool joined = gpu != peer && ((near->switched && far->switched) || near->peer == peer);
    if (!joined || near->link_mbps == ABSENT)
        return 0;
    return fmin(near->active, far->active) * near->link_mbps / 1000;
}
