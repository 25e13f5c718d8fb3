// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/*
 * For a guest alone. Write "CPUS MILLISECONDS" to /sys/module/stall/parameters/now, and those CPUs
 * keep their interrupts off for that long. With 0 they take a spurious interrupt instead.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/smp.h>

static void stall_with_interrupts_off(void *milliseconds)
{
	if (milliseconds)
		mdelay((unsigned long)milliseconds);
	else
		asm volatile("int $0xff");
}

static int stall_now(const char *text, const struct kernel_param *parameter)
{
	static struct cpumask cpus;
	unsigned long milliseconds;
	char list[32];

	if (sscanf(text, "%31s %lu", list, &milliseconds) != 2 || cpulist_parse(list, &cpus))
		return -EINVAL;
	on_each_cpu_mask(&cpus, stall_with_interrupts_off, (void *)milliseconds, true);
	return 0;
}

static const struct kernel_param_ops operations = { .set = stall_now };
module_param_cb(now, &operations, NULL, 0200);
MODULE_DESCRIPTION("Stalls CPUs, for the tests of ocishim watch");
MODULE_LICENSE("GPL and additional rights");
