import { connect, type Socket } from "node:net";
import { type ConnectionOptions, connect as connectTls } from "node:tls";
import type { AbstractConnector, RedisOptions } from "ioredis";

/** The part of a client's options that says where to connect. */
type Address = Pick<RedisOptions, "host" | "family" | "path"> & { port: number; tls?: ConnectionOptions };

const READ_BYTES = 65_536;

/**
 * Opens the sockets of a client that the store made from a URL. Each reads into one buffer and hands ioredis a copy,
 * since a stream would allocate 64 KiB for every reply and hold it back for a tick.
 */
export function bufferReusingConnector(Base: typeof AbstractConnector): RedisOptions["Connector"] {
  return class extends Base {
    constructor(private readonly address: unknown) {
      super(0);
    }

    async connect(): Promise<Socket> {
      const { host, port, family, path, tls } = this.address as Address;
      const buffer = Buffer.alloc(READ_BYTES);
      const callback = (length: number) => {
        socket.emit("data", Buffer.from(buffer.subarray(0, length)));
        // Anything but false reads on.
        return true;
      };
      const options = { host, port, family, path, onread: { buffer, callback } };
      const socket: Socket = tls ? connectTls({ ...options, ...tls }) : connect(options);
      this.stream = socket.once("error", (error) => {
        this.firstError = error;
      });
      return socket;
    }
  };
}
