/* Runs a model on an Ethos-U NPU through Arm's core driver alone. int8_to_vela.py writes the header model_raw.h.
 *
 * The board's start-up code must have called ethosu_init, and must pass the NPU's interrupt to ethosu_irq_handler.
 * Its linker script must put these arrays where Vela's --memory-mode expects them.
 */

#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#include "ethosu_driver.h"
#include "model_raw.h"

alignas(16) static uint8_t scratch[SCRATCH_BYTES];

/* Takes quantised values, and returns 0 on success. */
int run_model(const int8_t *input, int8_t *output)
{
    /* The command stream knows the constants as region 0, and the scratch memory as region 1. With Vela's default
     * memory mode on an Ethos-U55, the fast scratch memory of region 2 is the same. */
    uint64_t addresses[] = {(uintptr_t)weight_data, (uintptr_t)scratch, (uintptr_t)scratch};
    size_t sizes[] = {sizeof weight_data, sizeof scratch, sizeof scratch};

    memcpy(scratch + INPUT_OFFSET, input, INPUT_BYTES);
    struct ethosu_driver *driver = ethosu_reserve_driver();
    int status = ethosu_invoke_v3(driver, cmd_data, sizeof cmd_data, addresses, sizes, 3, NULL);
    ethosu_release_driver(driver);
    memcpy(output, scratch + OUTPUT_OFFSET, OUTPUT_BYTES);
    return status;
}
