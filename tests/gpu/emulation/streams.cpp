/* tests/gpu/emulation/streams.cpp: streams and events. Work runs as late as CUDA allows, which is when the
 * host waits for that very stream. A missing wait therefore gives a wrong answer every time. */
#include <chrono>
#include <deque>
#include <thread>
#include <utility>

#include "emulation/machine.h"

using namespace emulation;

struct CUstream_st {
    int device;
    CUstream_st *next; /* of all that exist */
    std::deque<std::function<void()>> waiting;
    uint64_t done;
    int64_t launches; /* since it was last waited for */

    uint64_t end() const
    {
        return done + waiting.size();
    }

    void run_until(uint64_t position)
    {
        running_device = device;
        for (; done < position; done++, waiting.pop_front())
            if (!is_lost(device))
                waiting.front()();
        if (waiting.empty())
            launches = 0;
    }
};

struct CUevent_st {
    int device;
    cudaStream_t stream; /* where it was last recorded */
    uint64_t position;
    bool was_polled;
};

namespace emulation
{
constexpr size_t QUEUE_DEPTH = 1024; /* past this, a real launch blocks too */

static cudaStream_t streams;

static cudaStream_t &link_to(cudaStream_t stream)
{
    for (cudaStream_t *link = &streams; *link; link = &(*link)->next)
        if (*link == stream)
            return *link;
    fault(stream ? "a stream was used after it was destroyed" : "the default stream was used");
}

int device_of(cudaStream_t stream)
{
    return link_to(stream)->device;
}

bool others_are_busy(cudaStream_t stream)
{
    for (cudaStream_t other = streams; other; other = other->next)
        if (other != stream && other->device == device_of(stream) && other->launches > 0)
            return true;
    return false;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work)
{
    if (cudaError_t status = health(device_of(stream)))
        return status;
    stream->waiting.push_back(std::move(work));
    if (stream->waiting.size() > QUEUE_DEPTH)
        stream->run_until(stream->done + 1);
    return cudaSuccess;
}

cudaError_t enqueue_launch(cudaStream_t stream, std::function<void()> work)
{
    if (device_of(stream) != current_device)
        return answer(cudaErrorInvalidResourceHandle);
    if (settings.lose_after > 0 && --settings.lose_after == 0)
        work = [] { devices[running_device].is_lost = true; };
    stream->launches++;
    return enqueue(stream, std::move(work));
}

void finish_stream(cudaStream_t stream)
{
    link_to(stream)->run_until(stream->end());
}

void finish_device(int device)
{
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (stream->device == device)
            finish_stream(stream);
}

static cudaError_t wait_for(cudaStream_t stream, uint64_t position, std::unique_lock<std::mutex> &held)
{
    read_control_file();
    std::chrono::microseconds delay(settings.delay_us * link_to(stream)->launches);
    if (delay.count() > 0) {
        held.unlock();
        std::this_thread::sleep_for(delay);
        held.lock();
    }
    link_to(stream)->run_until(position);
    counts.waits++;
    write_report_file();
    return health(stream->device);
}
} // namespace emulation

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    auto held = enter();
    if (flags != cudaStreamNonBlocking)
        fault("a stream that waits for the default stream was made");
    if (cudaError_t status = health(current_device))
        return status;
    *stream = streams = new CUstream_st{current_device, streams};
    counts.streams++;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    auto held = enter();
    int device = device_of(stream);
    finish_stream(stream);
    link_to(stream) = stream->next;
    delete stream;
    counts.streams--;
    return health(device);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    auto held = enter();
    return wait_for(stream, link_to(stream)->end(), held);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    auto held = enter();
    if (!(flags & cudaEventBlockingSync))
        fault("a wait for this event would spin");
    if (cudaError_t status = health(current_device))
        return status;
    *event = new CUevent_st{current_device};
    counts.events++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    auto held = enter();
    int device = event->device;
    delete event;
    counts.events--;
    return health(device);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    auto held = enter();
    if (device_of(stream) != event->device)
        return answer(cudaErrorInvalidResourceHandle);
    *event = {event->device, stream, stream->end(), false};
    return health(event->device);
}

/* The first poll finds the work unfinished and the second does not, unless the device is a slow one. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    auto held = enter();
    if (!event->stream)
        return health(event->device);
    bool is_pending = link_to(event->stream)->done < event->position && !is_lost(event->device);
    bool is_early = !std::exchange(event->was_polled, true) || settings.delay_us > 0;
    return is_pending && is_early ? cudaErrorNotReady : wait_for(event->stream, event->position, held);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    auto held = enter();
    return event->stream ? wait_for(event->stream, event->position, held) : health(event->device);
}
