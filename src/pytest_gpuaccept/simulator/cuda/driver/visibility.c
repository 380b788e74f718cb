// Which cards CUDA shows, and in what order: CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER.
#include "driver.h"

static const struct device NO_DEVICE = {-1, -1};

// A card in MIG mode is seen only through an instance, and by default through its first.
static struct device whole(int gpu) {
    const struct card *card = machine_card(gpu);
    if (card->mig_enabled != 1)
        return (struct device){gpu, -1};
    return card->mig_count > 0 ? (struct device){gpu, 0} : NO_DEVICE;
}

static int list_cards(struct device *cards) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool by_bus = order && strcmp(order, "PCI_BUS_ID") == 0; // which is NVML's order
    int count = 0, last = machine_gpu_count() - 1;
    for (int position = 0; position <= last; position++) {
        int gpu = by_bus || !machine_driver()->fastest_is_last ? position : last - position;
        if (!machine_is_lost(gpu) && whole(gpu).gpu >= 0)
            cards[count++] = whole(gpu);
    }
    return count;
}

static bool begins_with(const struct uuid *uuid, const char *prefix) {
    return strlen(prefix) > strlen("GPU-") && strncasecmp(uuid->text, prefix, strlen(prefix)) == 0;
}

// An entry is an ordinal, or enough of a UUID to fit one device and no other.
static struct device named_by(const char *entry, const struct device *cards, int count) {
    char *end;
    long ordinal = strtol(entry, &end, 10);
    if (end != entry)
        return ordinal >= 0 && ordinal < count ? cards[ordinal] : NO_DEVICE;
    struct device found = NO_DEVICE;
    int matches = 0;
    for (int each = 0; each < count; each++) {
        const struct card *card = machine_card(cards[each].gpu);
        if (begins_with(&card->uuid, entry))
            found = cards[each], matches++;
        for (int instance = 0; instance < card->mig_count; instance++)
            if (begins_with(&card->mig[instance], entry))
                found = (struct device){cards[each].gpu, instance}, matches++;
    }
    return matches == 1 ? found : NO_DEVICE;
}

// The list ends at its first invalid entry. -1 where it names a device twice.
static int list_chosen(const char *choice, struct device *chosen) {
    struct device cards[MAX_GPUS];
    int card_count = list_cards(cards), count = 0;
    char *rest = strdupa(choice);
    for (const char *entry; (entry = strsep(&rest, ","));) {
        struct device device = named_by(entry, cards, card_count);
        if (device.gpu < 0)
            break;
        for (int earlier = 0; earlier < count; earlier++)
            if (chosen[earlier].gpu == device.gpu)
                return chosen[earlier].mig_instance == device.mig_instance ? -1 : count;
        chosen[count++] = device;
    }
    return count;
}

int list_visible_devices(struct device *devices) {
    const char *choice = getenv("CUDA_VISIBLE_DEVICES");
    int count = choice ? list_chosen(choice, devices) : list_cards(devices);
    // A process that can see a MIG instance sees that one and nothing else.
    for (int each = 0; each < count; each++)
        if (devices[each].mig_instance >= 0) {
            devices[0] = devices[each];
            return 1;
        }
    return count;
}
