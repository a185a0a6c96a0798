kind = "CPU"


def device_type():
    return kind


def process_count():
    return 1
